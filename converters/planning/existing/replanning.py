"""Plans an existing export again from its manifest and its config.json, as `verify --source` does."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from converters import sources
from converters.derive import quantized
from converters.errors import SourceError, UsageError, VerificationError
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import Purpose
from converters.output import manifest
from converters.output.manifest import Manifest
from converters.output.origin import Origin
from converters.planning import model_files
from converters.planning.lora.base import recorded_base
from converters.planning.model_files import CONFIG, ModelFiles
from converters.planning.open_step import OpenStep
from converters.planning.options import DECLARATIONS, Options, PathLike
from converters.planning.planner import Planned, make_plan
from converters.planning.request import Request
from converters.sources import Step
from converters.storage import Location


def plan_again(
    folder: Location, export: Manifest, source: Location, base: PathLike | None, max_memory: int, scratch: Path
) -> Planned:
    """The plan that the export in `folder` had, if it came from `source`. Its own config.json gives the config."""
    origin = export.origin
    spec = catalog.recorded(origin.mapping.name, origin.mapping.content)
    config = stored_config(folder, export)
    options = replace(_recorded_options(folder, origin), max_memory=max_memory, scratch=scratch)
    if origin.base:
        options = replace(options, base=base or recorded_base(origin.base, source, folder))
    elif base:
        raise UsageError(f"{folder} was made without a base. Leave out --base.")

    found = sources.find(source)
    # A path to one checkpoint is taken as it is, since a copy may have another name.
    step, _ = found.step(origin.source.step if len(found.run.steps) > 1 else None)
    options = replace(options, item=_item_to_open(step, origin.source.item))
    dequantizes = quantized.was_dequantized(export.left_out)
    try:
        opened = OpenStep.of(found, step, options, origin.source.averaged_steps)
        return plan_tensors_only(opened, options, spec, config, dequantizes, origin.is_of_first_release)
    except UsageError as error:
        raise VerificationError(f"{folder} cannot have come from {source}: {error}") from error


def stored_config(folder: Location, export: Manifest) -> dict[str, Any]:
    """The content of an export's config.json, or for an adapter or GGUF the recorded one. Empty if it has none."""
    if export.origin.model_config:
        return dict(export.origin.model_config)
    return model_files.load(str(folder / CONFIG)).config if CONFIG in export.files else {}


def plan_tensors_only(
    step: OpenStep,
    options: Options,
    spec: Spec,
    config: Mapping[str, Any],
    dequantizes: bool,
    is_of_first_release: bool,
) -> Planned:
    """A plan whose tensors are right, though its config may not be.

    An earlier release may have accepted a config that this one refuses, so only what the tensors need is checked.
    """
    request = Request(replace(options, set={}), spec, ModelFiles(dict(config)), Purpose.REPLAN)
    return make_plan(step, replace(request, dequantizes=dequantizes, is_of_first_release=is_of_first_release))


def _recorded_options(folder: Location, origin: Origin) -> Options:
    """Only what an export records is taken. Another option, such as `base`, could lead to any folder or host."""
    damaged = f"{folder / manifest.NAME} is damaged, or needs a later version of ckpt-convert"
    for keyword in origin.options:
        if keyword not in DECLARATIONS or DECLARATIONS[keyword].effect not in ("recorded", "recorded if given"):
            raise SourceError(f"{damaged}: no export records the option {keyword}.")
    # Of --set only the keys are recorded. Its values are in config.json.
    keywords = {**origin.options, "set": None}
    if origin.tensor_parallel.layout:
        keywords |= {"tp": origin.tensor_parallel.size, "tp_layout": origin.tensor_parallel.layout}
    else:
        keywords["tp_axis"] = None  # It was given with --tp 1, and had no effect.
    try:
        return Options.parse(keywords)
    except UsageError as error:
        raise SourceError(f"{damaged}: {error}") from error


def _item_to_open(step: Step, recorded_item: str | None) -> str | None:
    """The recorded item, unless the source's path leads straight to one tree."""
    if recorded_item is None:
        return None
    try:
        return recorded_item if step.open(recorded_item, False).item else None
    except UsageError:
        return None
