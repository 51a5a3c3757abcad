"""Takes a fine-tune's factors through its mapping, for an adapter or for a base that has been through it already."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from converters.core.tensors import arrays_read_by
from converters.derive.lora.tensors import NoProduct, TunedTensor
from converters.derive.lora.updates import Update
from converters.errors import UsageError
from converters.mapping.resolve import assembly, stand_ins
from converters.mapping.resolve.config import Purpose
from converters.mapping.resolve.config.nesting import text_config
from converters.mapping.resolve.config.values import MAPPING, PRESET
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.model import Model
from converters.planning.building import match_weights
from converters.planning.lora.fine_tune import FineTune
from converters.planning.model_files import ModelFiles
from converters.planning.open_step import OpenStep
from converters.planning.request import Request
from converters.support.text import fold_names, fold_remarks

T = TypeVar("T")


class MappedWeights(NamedTuple):
    """The tensors of the weights that have factors, and perhaps of others."""

    model: Model
    given: ModelFiles
    updates: list[Update]
    notices: list[str]
    # The config's keys whose values the tuned tensors are multiplied by, such as the query's scale.
    scaling_keys: list[str]

    def for_each_update(self, make: Callable[[TunedTensor], T], refusal: str) -> list[T]:
        """Makes something of each tensor that has an update. Raises UsageError with every NoProduct."""
        by_array = {update.weight.array.name: update for update in self.updates}
        unused = dict(by_array)
        made = []
        problems: dict[str, str] = {}
        for tensor in self.model.tensors:
            updates = [by_array[name] for name in arrays_read_by([tensor]) if name in by_array]
            if not updates:
                continue
            for update in updates:
                unused.pop(update.weight.array.name, None)
            try:
                if tensor.name in self.model.ties.values():
                    raise NoProduct("is tied to another tensor, which would change too")
                made.append(make(TunedTensor(tensor, updates)))
            except NoProduct as reason:
                problems[tensor.name] = str(reason)
        listed = fold_remarks(problems)
        listed += [f"the mapping leaves out {label}, which has factors" for label in fold_names(unused)]
        if listed:
            raise UsageError(refusal, listed)
        return made


def map_weights(fine_tune: FineTune, step: OpenStep, request: Request) -> MappedWeights:
    if fine_tune.is_alone and not fine_tune.has_base:
        matching, updates, notices = _match_stand_ins(fine_tune, step, request)
    else:
        updates = fine_tune.updates()
        matching, notices = match_weights(fine_tune.rest, step, request)
    given = request.files_for(matching.spec, step.checkpoint)
    has_config = bool(given.config or request.run)
    if matching.components and not has_config:
        raise UsageError(f"{matching.spec.name} needs the config of the model that was tuned. Give it as --config.")
    settings = request.settings_with(given)
    # An adapter records only as much of a config as it was made with.
    may_lack_config = not has_config or request.purpose is Purpose.REPLAN
    # A tower's config is checked against arrays that have no factors, such as its table of positions.
    lacks_arrays = matching.is_partial and bool(matching.components)
    if lacks_arrays or (request.options.lora == "adapter" and may_lack_config):
        settings = replace(settings, purpose=Purpose.ADAPTER)
    built = assembly.build(matching, fine_tune.rest, settings, None, is_named=request.spec is not None)
    scaling_keys = _scaling_keys(matching, built, updates)
    if not given.config:
        _require_given(scaling_keys, built)
    all_notices = [*step.checkpoint.notices, *fine_tune.rest.notices, *notices]
    return MappedWeights(built, given, updates, all_notices, scaling_keys)


def _scaling_keys(matching: Matching, built: Model, updates: Sequence[Update]) -> list[str]:
    tuned_arrays = {update.weight.array.name for update in updates}
    tuned = [tensor.name for tensor in built.tensors if any(move.array in tuned_arrays for move in tensor.moves)]
    names: set[str] = set()
    for adjustment in matching.adjustments:
        if any(adjustment.tensors.match(name) for name in tuned):
            names.update(name for _, operand in adjustment.steps for name in operand.names)
    return sorted(names & built.effective_config.keys())


def _require_given(scaling_keys: Sequence[str], built: Model) -> None:
    """A whole model is right with the mapping's default, since it gets that config too. A base has its own."""
    for key in scaling_keys:
        if built.config_origins.get(key) in (MAPPING, PRESET):
            raise UsageError(
                f"The factors must be scaled by the {key} of the model that they are for. "
                f"Give that model as --config, or its value as --set {key}=X."
            )


class _Matched(NamedTuple):
    matching: Matching
    updates: list[Update]
    notices: Sequence[str]


def _match_stand_ins(fine_tune: FineTune, step: OpenStep, request: Request) -> _Matched:
    if request.spec:
        found, notices = stand_ins.match_factors(request.spec, fine_tune.pairs), []
    else:
        config = {**request.files_of_base(step.checkpoint).config, **request.options.set}
        model_types = [part["model_type"] for part in (config, text_config(config)) if "model_type" in part]
        found = stand_ins.detect_factors(fine_tune.pairs, model_types, step.generic_mapping)
        notices = [f"Going by the factors' names, the mapping is {found.matching.spec.name}."]
    scales = fine_tune.scales
    updates = [Update(pair, weight, arrangement, scales.for_pair(pair)) for pair, weight, arrangement in found.found]
    return _Matched(found.matching, updates, notices)
