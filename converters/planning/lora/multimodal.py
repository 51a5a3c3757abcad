"""A tuned text model whose Hugging Face base also takes images, as the published Gemma 3 does from 4B up."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.core.tensors import Tensor
from converters.derive.lora.conventions import Prefixes, conventions
from converters.derive.lora.tensors import TensorFactors, TunedTensor
from converters.mapping.resolve.config import DTYPE_KEYS
from converters.mapping.resolve.config.nesting import TEXT_CONFIG, text_config
from converters.mapping.resolve.model import Model
from converters.support.text import with_new_start

_ONLY_AT_THE_TOP = {"architectures", *DTYPE_KEYS}


def holds(config: Mapping[str, Any], family: Model) -> bool:
    """Whether the config is that of a larger model, of which the family's is the text model."""
    return bool(text_config(config)) and TEXT_CONFIG not in family.config


def with_text_config(config: Mapping[str, Any], text: Mapping[str, Any]) -> dict[str, Any]:
    return {**config, TEXT_CONFIG: {key: value for key, value in text.items() if key not in _ONLY_AT_THE_TOP}}


def as_loaded(factors: TensorFactors) -> TensorFactors:
    """The factors, for the name that their tensor has once transformers has loaded the larger model."""
    return replace(factors, tensor=_moved(factors.tensor, conventions().text_model_as_loaded))


def as_saved(all_tuned: Sequence[TunedTensor], saved_names: Collection[str]) -> list[TunedTensor]:
    """The tensors, under the names that they have among these. As they are, if no known form fits."""
    for prefixes in conventions().text_model_as_saved:
        moved = [replace(tuned, tensor=_moved(tuned.tensor, prefixes)) for tuned in all_tuned]
        if all(tuned.tensor.name in saved_names for tuned in moved):
            return moved
    return list(all_tuned)


def _moved(tensor: Tensor, prefixes: Prefixes) -> Tensor:
    return replace(tensor, name=with_new_start(tensor.name, prefixes))
