"""What makes two exports the same: the origin that conversion.json records, and its two hashes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict

from converters.mapping.language.spec import Spec
from converters.output.origin import MappingRecord, Origin, SourceRecord, TensorParallel, Tool
from converters.planning.building import Built
from converters.planning.model_files import ModelFiles
from converters.planning.open_step import OpenStep
from converters.planning.request import Request
from converters.support.version import VERSION


def origin_of(
    step: OpenStep,
    request: Request,
    built: Built,
    split: TensorParallel,
    small_files: Mapping[str, bytes],
    model_config: Mapping[str, object] | None,
) -> Origin:
    """`small_files` includes any header that holds more than tensors. `model_config` is for a folder without one."""
    source, spec = step.record, built.spec
    mapping = MappingRecord(spec.name, spec.digest, content=None if spec.is_installed else spec.resolved)
    options = request.options.recorded()
    outcome = {
        "source": source.as_dict(),
        "mapping": [mapping.name, mapping.sha256],
        # Whether a value came from --set or from --config makes no difference to the outcome.
        "options": options | {"set": None},
        "tensor_parallel": asdict(split),
        "files": _file_hashes(small_files),
    }
    if model_config:
        outcome["model_config"] = model_config
    inputs = hash_of_inputs(source, request, spec, built.given)
    tool = Tool("ckpt-convert", VERSION)
    return Origin(tool, source, mapping, options, split, _hash(outcome), inputs, step.base, model_config)


def hash_of_inputs(source: SourceRecord, request: Request, spec: Spec, given: ModelFiles) -> str:
    """A hash of all that the user gave, including what lies beside the checkpoint.

    Nothing in it may depend on this program's version, or an upgrade would make every finished step outdated.
    So a release that copies a new kind of file must leave that kind out when it tests an older export.
    """
    inputs = {
        "source": source.as_dict(),
        "options": request.options.shaping(),
        "mapping": {"name": spec.name, "is_named": request.spec is not None, "own": spec.own_digest},
        "config": given.config,
        "files": _file_hashes(given.files),
    }
    if request.run:
        # Not the file itself: a new token or learning rate in it makes no export outdated.
        inputs["run"] = request.run.config.values
    return _hash(inputs)


def _file_hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
