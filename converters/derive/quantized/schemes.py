"""How each library stores quantized weights, from configs/conventions/quantization.yaml."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from converters.core import dtypes
from converters.sources import Array
from converters.support import bundled
from converters.weights.subtrees import BOXES

Layout = Literal["tiles", "rows", "outputs"]


@dataclass(frozen=True)
class Scheme:
    library: str
    codes: re.Pattern[str]
    # What replaces the match of `codes` in the other names.
    weight: str
    scale: str
    zero_point: str | None
    dtypes: tuple[str, ...]
    divides: bool
    layout: Layout
    may_pad: bool
    has_plain_name: bool
    checks: tuple[str, ...]

    def takes(self, name: str, array: Array) -> bool:
        """Whether this array may be the codes of a weight."""
        if self.has_plain_name and not _may_hold_codes(array):
            return False
        return bool(self.codes.search(name))

    def renamed(self, name: str, replacement: str) -> str:
        """The name of another array, from that of the codes."""
        return self.codes.sub(replacement, name, count=1)


@dataclass(frozen=True)
class Refusal:
    what: str
    names: re.Pattern[str]
    needs_codes: bool

    def fits(self, name: str, array: Array) -> bool:
        if self.needs_codes and not holds_integer_codes(array):
            return False
        return bool(self.names.search(name) or self.names.search(array.name))


@dataclass(frozen=True)
class Conventions:
    schemes: tuple[Scheme, ...]
    unsupported: tuple[Refusal, ...]
    strays: tuple[Refusal, ...]
    other_formula: re.Pattern[str]
    activations: re.Pattern[str]
    telling_words: re.Pattern[str]

    def concerns(self, name: str, array: Array) -> bool:
        """Whether an array may have to do with quantization, whatever its shape."""
        patterns = [refusal.names for refusal in (*self.unsupported, *self.strays)]
        patterns += [self.activations, self.telling_words]
        return array.dtype.itemsize == 1 or any(pattern.search(name) for pattern in patterns)


def _may_hold_codes(array: Array) -> bool:
    return array.dtype.itemsize == 1 and len(array.shape) >= 2


def holds_integer_codes(array: Array) -> bool:
    return _may_hold_codes(array) and "int" in dtypes.name(array.dtype)


def unboxed(name: str) -> str:
    """The name without a final `.value`, which some of a weight's arrays may have kept."""
    inner, _, last = name.rpartition(".")
    return inner if inner and last in BOXES else name


@cache
def conventions() -> Conventions:
    table = bundled.conventions("quantization")
    return Conventions(
        schemes=tuple(map(_scheme, table["schemes"])),
        unsupported=tuple(map(_refusal, table["unsupported"])),
        strays=tuple(map(_refusal, table["strays"])),
        other_formula=re.compile(table["other_formula"]),
        activations=re.compile(table["activations"]),
        telling_words=re.compile(table["telling_words"]),
    )


def _scheme(entry: Mapping[str, Any]) -> Scheme:
    return Scheme(
        library=entry["library"],
        codes=re.compile(f"{entry['codes']}$"),
        weight=entry["weight"],
        scale=entry["scale"],
        zero_point=entry.get("zero_point"),
        dtypes=tuple(entry["dtypes"]),
        divides=entry["formula"] == "divide",
        layout=entry["layout"],
        may_pad=entry.get("may_pad", False),
        has_plain_name=entry.get("plain_name", False),
        checks=tuple(entry.get("checks", ())),
    )


def _refusal(entry: Mapping[str, Any]) -> Refusal:
    return Refusal(entry["what"], re.compile(entry["names"]), entry.get("codes", False))
