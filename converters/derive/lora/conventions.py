"""configs/conventions/lora.yaml as typed data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from converters.support import bundled

# Which axes of a weight take the input: the first ones, or those that end with the one of this index.
InputAxes = Literal["leading"] | int
# From the start of a name to what takes its place.
Prefixes = Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Library:
    """One way in which a library names and scales its factors."""

    name: str
    factor: re.Pattern[str]
    weights: tuple[str, ...]
    # The scale is alpha / rank, and not 1.
    has_alpha: bool
    advice: str
    has_leading_inputs: bool
    wrapper: str | None
    # Its factors look the same whether or not they were trained on a quantized base.
    may_quantize_base: bool
    # Its factors belong to one product with a weight, and not to the weight wherever it is used.
    tunes_one_use: bool


@dataclass(frozen=True)
class Conventions:
    libraries: tuple[Library, ...]
    input_axes: Mapping[re.Pattern[str], InputAxes]
    embeddings: re.Pattern[str]
    # Keys at the top of a checkpoint that are no module of the model.
    above_factors: re.Pattern[str]
    above_a_half: re.Pattern[str]
    # By model_type, the tensors whose factors PEFT would pass over.
    unreachable: Mapping[str, re.Pattern[str]]
    # Where the text model lies in the files of a multimodal model, and in its modules.
    text_model_as_saved: tuple[Prefixes, ...]
    text_model_as_loaded: Prefixes
    # Paths into a step's custom metadata.
    recorded_alpha: tuple[str, ...]
    recorded_quantization: tuple[str, ...]
    unknown: re.Pattern[str]

    def input_axes_of(self, weight: str) -> InputAxes | None:
        return next((axes for ending, axes in self.input_axes.items() if ending.search(weight)), None)


@cache
def conventions() -> Conventions:
    table = bundled.conventions("lora")
    return Conventions(
        libraries=tuple(map(_library, table["libraries"])),
        input_axes={_ending(text): axes for text, axes in table["input_axes"].items()},
        embeddings=_ending(table["embeddings"]),
        above_factors=re.compile(table["subtrees"]["factors"]),
        above_a_half=re.compile(table["subtrees"]["halves"]),
        unreachable={model_type: re.compile(text) for model_type, text in table["unreachable"].items()},
        text_model_as_saved=tuple(table["text_model"]["saved"]),
        text_model_as_loaded=table["text_model"]["loaded"],
        recorded_alpha=tuple(table["recorded"]["alpha"]),
        recorded_quantization=tuple(table["recorded"]["quantization"]),
        unknown=re.compile(table["unknown"]),
    )


def _library(entry: Mapping[str, Any]) -> Library:
    return Library(
        name=entry["name"],
        factor=re.compile(entry["factor"]),
        weights=tuple(entry["weights"]),
        has_alpha=entry["scale"] == "alpha",
        advice=entry.get("advice", ""),
        has_leading_inputs=entry.get("inputs") == "leading",
        wrapper=entry.get("wrapper"),
        tunes_one_use=entry.get("tunes_one_use", False),
        may_quantize_base=entry.get("may_quantize_base", False),
    )


def _ending(text: str) -> re.Pattern[str]:
    """A pattern for the last levels of a name."""
    return re.compile(rf"(^|\.)({text})$")
