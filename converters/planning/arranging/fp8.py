"""Applies --quantize fp8 to a model, as configs/conventions/fp8.yaml says."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from converters import encodings
from converters.core.tensors import Tensor
from converters.errors import UsageError
from converters.mapping.resolve.config.nesting import QUANTIZATION
from converters.mapping.resolve.model import Model
from converters.support import bundled
from converters.support.text import some_names

_NAME = "fp8"


@dataclass(frozen=True)
class _Recipe:
    model_types: tuple[str, ...]
    quantized: re.Pattern[str]
    kept: re.Pattern[str]
    config: Mapping[str, Any]


@cache
def _recipe() -> _Recipe:
    table = bundled.conventions("fp8")
    return _Recipe(
        tuple(table["model_types"]), re.compile(table["quantized"]), re.compile(table["kept"]), table[QUANTIZATION]
    )


def quantized(model: Model) -> Model:
    """The model with codes and scales in its linear layers, and a config that tells loaders so."""
    recipe = _recipe()
    if model.config.get("model_type") not in recipe.model_types or model.config.get("auto_map"):
        raise UsageError(
            "--quantize fp8 must know which tensors are linear layers, as it does for transformers' own classes of "
            f"the model_type {', '.join(recipe.model_types)}. Leave out --quantize."
        )
    tensors: list[Tensor] = []
    unknown = []
    for tensor in model.tensors:
        if len(tensor.shape) < 2 or recipe.kept.fullmatch(tensor.name):
            tensors.append(tensor)
        elif recipe.quantized.fullmatch(tensor.name) and encodings.can_encode(tensor, _NAME):
            tensors += encodings.encoded(tensor, _NAME)
        else:
            unknown.append(tensor.name)
    if unknown:
        raise UsageError(
            "--quantize fp8 takes only this family's usual linear layers, in floats, and not "
            f"{some_names(unknown)}. Leave out --quantize."
        )
    config = model.config | {QUANTIZATION: deepcopy(recipe.config)}
    return replace(
        model, tensors=tensors, config=config, config_origins=model.config_origins | {QUANTIZATION: "--quantize"}
    )
