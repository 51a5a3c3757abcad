"""Plans an existing export again from its manifest and its config.json, as `verify --source` does."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from converters import sources
from converters.errors import MappingError, SourceError, UsageError, VerificationError
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.output import manifest
from converters.output.manifest import Manifest
from converters.output.origin import Origin
from converters.planning import model_files
from converters.planning.model_files import CONFIG, ModelFiles
from converters.planning.options import Options
from converters.planning.planner import OpenStep, Planned, make_plan
from converters.planning.request import Request
from converters.sources import Step
from converters.storage import Location


def plan_again(folder: Location, export: Manifest, source: Location) -> Planned:
    """The plan that the export in `folder` had, if it came from `source`. Its own config.json gives the config."""
    origin = export.origin
    spec = catalog.recorded(origin.mapping.name, origin.mapping.content)
    config = stored_config(folder, export)
    options = _recorded_options(folder, origin)

    found = sources.find(source)
    # A path to one checkpoint is taken as it is, since a copy may have another name.
    step, _ = found.step(origin.source.step if len(found.run.steps) > 1 else None)
    options = replace(options, item=_item_to_open(step, origin.source.item))
    try:
        return plan_tensors_only(OpenStep.of(found, step, options), options, spec, config)
    except UsageError as error:
        raise VerificationError(f"{folder} cannot have come from {source}: {error}") from error


def stored_config(folder: Location, export: Manifest) -> dict[str, Any]:
    """The content of an export's config.json. Empty if it has none."""
    return model_files.load(str(folder / CONFIG)).config if CONFIG in export.files else {}


def plan_tensors_only(step: OpenStep, options: Options, spec: Spec, config: Mapping[str, Any]) -> Planned:
    """A plan whose tensors are right, though its config may not be.

    An earlier release may have accepted a config that this one refuses. The tensors then still follow from the few
    values that decide them, given as if with --set, which also allows any trimming.
    """
    try:
        return make_plan(step, Request(replace(options, set={}), spec, ModelFiles(dict(config))))
    except MappingError:
        deciding = {key: config[key] for key in _keys_that_decide_tensors(spec) if key in config}
    unchecked = replace(spec, config=replace(spec.config, checks=()))
    return make_plan(step, Request(replace(options, set=deciding), unchecked, ModelFiles()))


def _keys_that_decide_tensors(spec: Spec) -> Iterator[str]:
    """The sizes, the switches of the mapping's rules, and the keys without which there is no plan."""
    yield from filter(None, map(spec.config_key, spec.sizes))
    yield from spec.config.required
    for group in spec.groups.values():
        yield from group.absent
    for adjustment in [*spec.adjustments, *(each for rule in spec.rules for each in rule.adjustments or ())]:
        yield from adjustment.when
    for tie in spec.ties:
        yield from tie.when
    for layout in spec.layouts.values():
        for join in layout.joins:
            yield from join.when


def _recorded_options(folder: Location, origin: Origin) -> Options:
    # Of --set only the keys are recorded. Its values are in config.json.
    keywords = {**origin.options, "set": None}
    if origin.tensor_parallel.layout:
        keywords |= {"tp": origin.tensor_parallel.size, "tp_layout": origin.tensor_parallel.layout}
    else:
        keywords["tp_axis"] = None  # It was given with --tp 1, and had no effect.
    try:
        return Options.parse(keywords)
    except UsageError as error:
        raise SourceError(
            f"{folder / manifest.NAME} is damaged, or needs a later version of ckpt-convert: {error}"
        ) from error


def _item_to_open(step: Step, recorded_item: str | None) -> str | None:
    """The recorded item, unless the source's path leads straight to one tree."""
    if recorded_item is None:
        return None
    try:
        return recorded_item if step.open(recorded_item, False).item else None
    except UsageError:
        return None
