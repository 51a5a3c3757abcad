"""Axis patterns: the rearrange subset of einops notation, such as `d h hd -> (h hd) d`."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.support import limits

_DIMENSION = re.compile(r"\s*(?:\((?P<group>[^()]*)\)|(?P<single>\w+))")
_MOST_AXES = limits.RANK // 2


class Stride(NamedTuple):
    """The dimension that an axis lies in, and how far one step of the axis goes along it."""

    dim: int
    step: int


@dataclass(frozen=True)
class Side:
    """The axes of an array or a tensor."""

    # The axes of each dimension, outermost first. A dimension of size 1 may have none.
    dimensions: tuple[tuple[str, ...], ...]

    @property
    def names(self) -> list[str]:
        return [name for dimension in self.dimensions for name in dimension]

    def dim_of(self, axis: str) -> int:
        return next(dim for dim, dimension in enumerate(self.dimensions) if axis in dimension)

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(math.prod(sizes[name] for name in dimension) for dimension in self.dimensions)

    def strides(self, sizes: Mapping[str, int]) -> dict[str, Stride]:
        strides = {}
        for dim, dimension in enumerate(self.dimensions):
            for position, name in enumerate(dimension):
                inner_axes = dimension[position + 1 :]
                strides[name] = Stride(dim, math.prod(sizes[inner] for inner in inner_axes))
        return strides

    def __str__(self) -> str:
        return " ".join(map(_spelled, self.dimensions))


class Axes(NamedTuple):
    source: Side
    target: Side

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"


def _spelled(dimension: tuple[str, ...]) -> str:
    text = " ".join(dimension) or "1"
    return f"({text})" if len(dimension) > 1 else text


def parse(text: str) -> Axes:
    sides = text.split("->")
    if len(sides) != 2:
        raise ValueError(f"the axes {text!r} need one '->' between the stored array's and the tensor's")
    return Axes(_side(sides[0]), _side(sides[1]))


def _side(text: str) -> Side:
    dimensions, at = [], 0
    while found := _DIMENSION.match(text, at):
        words = (found["single"] or found["group"]).split()
        dimensions.append(tuple(word for word in words if word != "1"))
        at = found.end()
    side = Side(tuple(dimensions))
    if text[at:].strip() or not all(name.isidentifier() for name in side.names):
        raise ValueError(f"cannot read the axes {text.strip()!r}: use names, 1, and (one level of brackets)")
    if len(set(side.names)) < len(side.names):
        raise ValueError(f"the axes {text.strip()!r} use a name twice")
    if max(len(side.names), len(dimensions)) > _MOST_AXES:
        raise ValueError(f"more axes than the limit of {_MOST_AXES}")
    return side


def positions(axes: Collection[str], sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Every combination of the axes' indices, the last running fastest."""
    for numbers in itertools.product(*(range(sizes[axis]) for axis in axes)):
        yield dict(zip(axes, numbers, strict=True))
