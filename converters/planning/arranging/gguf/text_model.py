"""The part of a model that goes into GGUF, with its config in one spelling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from converters.core.tensors import Tensor, arrays_read_by
from converters.errors import MappingError, UsageError
from converters.layouts.gguf.families import Family, Multimodal, conventions
from converters.layouts.gguf.settings import FULL, REFUSAL, Settings
from converters.mapping.resolve.config import rope
from converters.mapping.resolve.config.nesting import quantization, text_config
from converters.mapping.resolve.model import Model
from converters.support.globs import fits_any
from converters.support.text import with_new_start


@dataclass(frozen=True)
class TextModel:
    config: Mapping[str, Any]
    settings: Settings
    # By the names that they have in a model for text alone. Each tensor still bears its own.
    tensors: dict[str, Tensor]
    # From the name of each other tensor to the reason.
    left_out: dict[str, str]
    notices: list[str]


def text_model_of(model: Model) -> TextModel:
    _require_known(model.config)
    multimodal = conventions().multimodal.get(model.config["model_type"])
    config = _text_config(model.config, multimodal) if multimodal else model.config
    family = conventions().families[config["model_type"]]
    notices = []
    if multimodal:
        family = replace(family, only={**family.only, **multimodal.only})
        notices.append("Only the text model is written, so llama.cpp will take no images.")

    tensors: dict[str, Tensor] = {}
    left_out = {}
    for tensor in model.tensors:
        name = with_new_start(tensor.name, multimodal.prefixes) if multimodal else tensor.name
        if fits_any(tensor.name, conventions().computed):
            left_out[tensor.name] = "computed by llama.cpp"
        elif multimodal and fits_any(tensor.name, multimodal.left_out):
            left_out[tensor.name] = "not part of the text model"
        elif name in tensors:
            raise MappingError(f"{tensors[name].name} and {tensor.name} are the same tensor. --ignore one.")
        else:
            tensors[name] = tensor
    return TextModel(config, Settings(_with_one_rope_spelling(config, family), family), tensors, left_out, notices)


def without(model: Model, left_out: Mapping[str, str]) -> Model:
    """The model less some tensors, which are given by name with a reason. Their arrays then count as left out."""
    kept = [tensor for tensor in model.tensors if tensor.name not in left_out]
    still_read = set(arrays_read_by(kept))
    reasons = {
        move.array: left_out[tensor.name]
        for tensor in model.tensors
        if tensor.name in left_out
        for move in tensor.moves
        if move.array not in still_read
    }
    derivations = []
    for derivation in model.derivations:
        if tensors := tuple(tensor for tensor in derivation.tensors if tensor.name not in left_out):
            derivations.append(replace(derivation, tensors=tensors))
    return replace(model, tensors=kept, derivations=derivations, left_out=model.left_out | reasons)


def _require_known(config: Mapping[str, Any]) -> None:
    known = [*conventions().families, *conventions().multimodal]
    model_type = config.get("model_type")
    if model_type not in known:
        found = f"this model's is {model_type}" if model_type else "this model has no config that names one"
        raise UsageError(f"--format gguf takes the model_type {', '.join(known)}, but {found}.")
    if config.get("auto_map"):
        raise MappingError(
            "The config names code of the model's own in auto_map, which llama.cpp cannot run. "
            f"If transformers' {model_type} computes the same, give --set auto_map=null."
        )
    if quantization(config):
        raise MappingError("The config has a quantization_config, but --format gguf needs a model of floats.")


def _text_config(config: Mapping[str, Any], multimodal: Multimodal) -> dict[str, Any]:
    """The outer config has the last word on the special tokens, and on whether the head is tied."""
    outer = {
        key: value
        for key, value in config.items()
        if value is not None and (key.endswith("_token_id") or key == "tie_word_embeddings")
    }
    return {**text_config(config), **outer, "model_type": multimodal.text_model}


def _with_one_rope_spelling(config: Mapping[str, Any], family: Family) -> dict[str, Any]:
    """The config with RoPE in the keys of transformers 4, which can say all that llama.cpp can run."""
    has_local_base = rope.LOCAL_BASE in family.defaults
    parameters = config.get(rope.PARAMETERS)
    if has_local_base and isinstance(parameters, dict) and FULL not in parameters:
        raise MappingError(REFUSAL, [f"{rope.PARAMETERS} has no entry for {FULL}, which this family needs"])
    sliding = rope.SlidingLayers.BY_LOCAL_BASE if has_local_base else rope.SlidingLayers.LIKE_THE_OTHERS
    result = rope.in_older_keys(config, sliding)
    if rope.PARAMETERS in result:
        allowed = "only a rope_theta of their own, and no scaling" if has_local_base else "the same RoPE as the others"
        raise MappingError(REFUSAL, [f"{rope.PARAMETERS} must give the sliding_attention layers {allowed}"])
    if result.get(rope.SCALING):
        context = config.get("max_position_embeddings", family.defaults["max_position_embeddings"])
        result[rope.SCALING] = _checked_scaling(result[rope.SCALING], config.get(rope.ORIGINAL_LENGTH), context, family)
    return result


def _checked_scaling(scaling: Any, outer_length: Any, context: Any, family: Family) -> dict[str, Any]:
    """rope_scaling with the original context, which transformers also takes from outside it."""
    where = f"{rope.SCALING} (or {rope.PARAMETERS})"
    if not isinstance(scaling, dict):
        raise MappingError(f"The config's {where} must be a JSON object.")
    scaling = {rope.ORIGINAL_LENGTH: outer_length or context} | scaling
    if outer_length and scaling[rope.ORIGINAL_LENGTH] != outer_length:
        raise MappingError(f"The config has one {rope.ORIGINAL_LENGTH} in {where} and another outside. Remove one.")
    # A type that the family cannot run is refused later, whatever its entries are.
    is_runnable = scaling.get("rope_type") in (*family.rope_types, None)
    if is_runnable and (faults := list(rope.scaling_faults(scaling, head_dim=None))):
        raise MappingError(REFUSAL, [f"{where} {fault}" for fault in faults])
    return dict(scaling)
