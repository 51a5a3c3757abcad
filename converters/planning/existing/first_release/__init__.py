"""Whether an export by version 0.1.0 was made from what the user gives now.

Its manifest has no hash of the inputs, so each of them is compared with what the export shows of it.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from converters.core.tensors import Tensor
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import Purpose
from converters.output.checksums import as_text, crc32
from converters.output.manifest import Manifest
from converters.output.origin import MappingRecord
from converters.planning.building import match_weights
from converters.planning.existing.first_release.config import FirstReleaseRules, bundled_rules, edited_keys
from converters.planning.existing.replanning import plan_tensors_only, stored_config
from converters.planning.model_files import CONFIG, ModelFiles
from converters.planning.open_step import OpenStep
from converters.planning.options import Options
from converters.planning.plan import Plan
from converters.planning.planner import Planned
from converters.planning.request import Request
from converters.planning.selecting import weights_of
from converters.storage import Location
from converters.support.globs import fits_any

# The files that 0.1.0 copied from a --config folder.
_COPIED = (
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model*", "tekken.json", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model", "sentencepiece*.model",
    "*.tiktoken", "chat_template.jinja", "chat_template.json", "generation_config.json",
)  # fmt: skip


def has_same_inputs(folder: Location, earlier: Manifest, step: OpenStep, request: Request) -> bool:
    """The source is known to be the same. Raises ConversionError if the request does not fit the step."""
    options, mapping = request.options, earlier.origin.mapping
    spec = request.spec or _detected_at_the_time(step, request)
    if spec.name != mapping.name or not _has_same_options(earlier, options):
        return False
    given = request.files_for(spec, step.checkpoint)
    if not _has_same_files(earlier, given, spec):
        return False

    rules = _rules_at_the_time(mapping, spec)
    if rules is None:
        return False
    wanted = rules.read(given.config, options.set)
    written = stored_config(folder, earlier)
    if not rules.would_write(wanted, written):
        return False

    planned = _planned_as_then(step, options, spec, wanted)
    if not _has_same_tensors(earlier, planned):
        return False
    if mapping.content is None:
        return True
    # A user's own mapping may have been edited: in the values that it supplies, or in what it does to the arrays.
    decided_by_user = wanted.keys() - rules.overruled_keys()
    if edited_keys(rules, FirstReleaseRules.of(spec.resolved)) - decided_by_user:
        return False
    planned_then = _planned_as_then(step, options, catalog.recorded(mapping.name, mapping.content), written)
    return _by_rank_and_name(planned_then.plan) == _by_rank_and_name(planned.plan)


def _planned_as_then(step: OpenStep, options: Options, spec: Spec, config: Mapping[str, Any]) -> Planned:
    return plan_tensors_only(step, options, spec, config, dequantizes=False, is_of_first_release=True)


def _detected_at_the_time(step: OpenStep, request: Request) -> Spec:
    request = replace(request, purpose=Purpose.REPLAN, dequantizes=False, is_of_first_release=True)
    if step.checkpoint.generic_mapping:
        step = replace(step, generic_mapping="flax")  # 0.1.0 took what Keras saves with Orbax for a Flax model.
    return match_weights(weights_of(step.checkpoint, request), step, request).matching.spec


def _has_same_options(earlier: Manifest, options: Options) -> bool:
    """An option that 0.1.0 lacked must be at its default. The values of --set are compared with the config's."""
    defaults = Options.parse({}).recorded()
    then = defaults | dict(earlier.origin.options)
    now = options.recorded()
    return all(then.get(keyword) == now[keyword] for keyword in now.keys() - {"set"})


def _has_same_files(earlier: Manifest, given: ModelFiles, spec: Spec) -> bool:
    """Whether the copied files are those given now, apart from kinds that only later releases copy."""
    for name, entry in earlier.files.items():
        is_copy = not (entry.tensors or name == CONFIG or name.endswith(".index.json"))
        if is_copy and (name not in given.files or as_text(crc32(given.files[name])) != entry.crc32):
            return False
    for name in given.files.keys() - earlier.files.keys():
        named_by_own_mapping = not spec.is_installed and name in spec.beside.files.values()
        if named_by_own_mapping or fits_any(name, _COPIED):
            return False
    return True


def _rules_at_the_time(mapping: MappingRecord, spec: Spec) -> FirstReleaseRules | None:
    """The config rules of the mapping as 0.1.0 saw it. None if it cannot be the same mapping."""
    if mapping.content is not None:
        return FirstReleaseRules.of(mapping.content)
    if not spec.is_installed:
        return None
    if mapping.name in bundled_rules():
        return bundled_rules()[mapping.name]
    # Of a plugin's mapping, the manifest has only this hash.
    digest = hashlib.sha256(json.dumps(spec.resolved, sort_keys=True).encode()).hexdigest()
    return FirstReleaseRules.of(spec.resolved) if digest == mapping.sha256 else None


def _has_same_tensors(earlier: Manifest, planned: Planned) -> bool:
    """Compares the split, and each tensor's shape and dtype, which show a size that the user no longer gives."""
    then = {
        (file.rank, name): (tensor.shape, tensor.dtype)
        for file in earlier.files.values()
        for name, tensor in file.tensors.items()
    }
    now = {key: (tensor.shape, tensor.dtype) for key, tensor in _by_rank_and_name(planned.plan).items()}
    return then == now and earlier.origin.tensor_parallel == planned.origin.tensor_parallel


def _by_rank_and_name(plan: Plan) -> Mapping[tuple[int | None, str], Tensor]:
    return {(file.rank, tensor.name): tensor for file in plan.files for tensor in file.tensors}
