"""Applies --quantize fp8 to a model, as configs/conventions/fp8.yaml says."""

import re
from collections.abc import Mapping, Sequence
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
    # By model_type, regular expressions for the names of what stays as it is.
    towers: Mapping[str, Sequence[str]]
    config: Mapping[str, Any]


@cache
def _recipe() -> _Recipe:
    table = bundled.conventions("fp8")
    return _Recipe(
        model_types=tuple(table["model_types"]),
        quantized=re.compile(table["quantized"]),
        kept=re.compile(table["kept"]),
        towers=table["towers"],
        config=table[QUANTIZATION],
    )


def quantized(model: Model) -> Model:
    """The model with codes and scales in its linear layers, and a config that tells loaders so."""
    recipe = _recipe()
    if model.config.get("model_type") not in recipe.model_types or model.config.get("auto_map"):
        raise UsageError(
            "--quantize fp8 must know which tensors are linear layers, as it does for transformers' own classes of "
            f"the model_type {', '.join(recipe.model_types)}. Leave out --quantize."
        )
    towers = recipe.towers.get(model.config["model_type"], ())
    tensors: list[Tensor] = []
    unknown = []
    for tensor in model.tensors:
        is_in_tower = any(re.fullmatch(tower, tensor.name) for tower in towers)
        if is_in_tower or len(tensor.shape) < 2 or recipe.kept.fullmatch(tensor.name):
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
    for_loaders = deepcopy(dict(recipe.config))
    for_loaders["ignore"] += [f"re:{tower}" for tower in towers]
    config = model.config | {QUANTIZATION: for_loaders}
    return replace(
        model, tensors=tensors, config=config, config_origins=model.config_origins | {QUANTIZATION: "--quantize"}
    )
