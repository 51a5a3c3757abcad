"""--lora merge on a Hugging Face base. Its tensors have had the family's transforms, so only the factors get them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from converters.core import dtypes
from converters.derive.lora.merging import Merger
from converters.derive.lora.tensors import TunedTensor
from converters.errors import MappingError, UsageError
from converters.mapping.resolve import model
from converters.mapping.resolve.config import Settings
from converters.mapping.resolve.config.nesting import quantization, text_config
from converters.mapping.resolve.config.values import CLASS
from converters.mapping.resolve.matching import match
from converters.mapping.resolve.model import Model
from converters.planning import hugging_face, model_files
from converters.planning.building import Built
from converters.planning.lora import depth, multimodal
from converters.planning.lora.factors import MappedWeights, map_weights
from converters.planning.lora.fine_tune import MISFIT
from converters.planning.open_step import OpenStep
from converters.planning.request import Request
from converters.planning.selecting import fine_tune_of
from converters.sources import Checkpoint
from converters.support.text import fold_remarks
from converters.weights import selection

_REFUSAL = "These LoRA factors cannot be merged into a Hugging Face base. Merge them in the training code."


def merge_into_base(step: OpenStep, base: Checkpoint, request: Request) -> Built:
    fine_tune = fine_tune_of(step.checkpoint, request)
    fine_tune.require_alone()
    fine_tune.require_only_factors("They cannot replace the tensors of a Hugging Face base.")
    if quantization(model_files.config_in(base.folder)):
        raise UsageError("--base is a quantized Hugging Face model, whose weights are not read. Give one of floats.")
    mapped = map_weights(fine_tune, step, request)
    all_tuned = fitted_to(base, mapped.for_each_update(lambda tuned: tuned, _REFUSAL), mapped)

    merger = Merger()
    merged = {each.tensor.name: merger.merged_into(base.arrays[each.tensor.name], each) for each in all_tuned}
    whole = _model_of(replace(base, arrays={**base.arrays, **merged}), mapped.model, request)
    # Stacked factors serve many tensors, which follow each other so that those are read only once.
    position = {name: position for position, name in enumerate(merged)}
    tensors = sorted(whole.tensors, key=lambda tensor: position.get(tensor.name, -1))
    left_out = whole.left_out | fine_tune.rest.left_out | fine_tune.left_out_as_merged()
    of_merge = replace(fine_tune, has_base=True).notices_of_merge(base_is_rounded=False)
    of_base = [*depth.notices(merged, base.arrays), *mapped.given.notices]
    return Built(
        model=replace(whole, tensors=tensors, left_out=left_out),
        spec=mapped.model.spec,
        given=mapped.given,
        arrays={**base.arrays, **merged},
        notices=[*mapped.notices, *of_merge, *of_base, *mapped.model.notices, *whole.notices],
    )


def _model_of(base: Checkpoint, family: Model, request: Request) -> Model:
    """The base's tensors, under the config that the factors' family has checked."""
    config = {key: value for key, value in family.config.items() if family.config_origins[key] != CLASS}
    own = model_files.config_in(base.folder)
    if multimodal.holds(own, family):
        config = multimodal.with_text_config(own, config)
    # The family's config has had --set, and --ignore names the arrays of the source.
    options = replace(request.options, set={}, ignore=())
    published = hugging_face.model_of(base, model_files.ModelFiles(config), options)
    selected = selection.select(base, ema=False, ignore=(), as_stored=True)
    settings = Settings(published.files.config, {}, request.purpose)
    try:
        return model.build(match(published.spec, selected), selected, settings, request.dtype, is_named=False)
    except MappingError as error:
        raise UsageError(f"--base does not fit the config. {error}") from error


def fitted_to(base: Checkpoint, all_tuned: list[TunedTensor], mapped: MappedWeights) -> list[TunedTensor]:
    """The tensors, under the base's names. Raises UsageError unless it has them, and the model's sizes."""
    family = mapped.model
    own: Mapping[str, Any] = model_files.config_in(base.folder)
    if multimodal.holds(own, family):
        own = text_config(own)
        all_tuned = multimodal.as_saved(all_tuned, base.arrays)
    size_keys = filter(None, map(family.spec.config_key, family.spec.sizes))
    problems = [
        f"its {key} is {own[key]}, but the model that was tuned has {family.config[key]}"
        for key in dict.fromkeys([*size_keys, *mapped.scaling_keys])
        if own.get(key) is not None and key in family.config and own[key] != family.config[key]
    ]
    misfits = {each.tensor.name: why for each in all_tuned if (why := _misfit(base, each))}
    problems += fold_remarks(misfits)
    if problems:
        raise UsageError(MISFIT, problems)
    return all_tuned


def _misfit(base: Checkpoint, tuned: TunedTensor) -> str | None:
    array = base.arrays.get(tuned.tensor.name)
    if array is None:
        return "is not there"
    if array.shape != tuned.tensor.shape:
        return f"is {list(array.shape)}, but its factors give {list(tuned.tensor.shape)}"
    return None if dtypes.is_castable(array.dtype) else f"is {dtypes.name(array.dtype)}"
