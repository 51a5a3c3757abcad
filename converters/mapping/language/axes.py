"""Axis patterns: the rearrange subset of einops notation, such as `d h hd -> (h hd) d`."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from converters.support import limits

# The axes of each dimension, outermost first. A dimension of size 1 may have none.
Side = tuple[tuple[str, ...], ...]

_DIMENSION = re.compile(r"\s*(?:\(([^()]*)\)|(\w+))")


class Axes(NamedTuple):
    source: Side
    target: Side


def parse(text: str) -> Axes:
    sides = text.split("->")
    if len(sides) != 2:
        raise ValueError(f"the axes {text!r} need one '->' between the stored array's and the tensor's")
    return Axes(_side(sides[0]), _side(sides[1]))


def _side(text: str) -> Side:
    dimensions, at = [], 0
    while found := _DIMENSION.match(text, at):
        dimensions.append(tuple(name for name in (found[2] or found[1]).split() if name != "1"))
        at = found.end()
    found_names = names(tuple(dimensions))
    if text[at:].strip() or not all(name.isidentifier() for name in found_names):
        raise ValueError(f"cannot read the axes {text.strip()!r}: use names, 1, and (one level of brackets)")
    if len(set(found_names)) < len(found_names):
        raise ValueError(f"the axes {text.strip()!r} use a name twice")
    if max(len(found_names), len(dimensions)) > limits.RANK // 2:
        raise ValueError(f"more axes than the limit of {limits.RANK // 2}")
    return tuple(dimensions)


def names(side: Side) -> list[str]:
    return [name for dimension in side for name in dimension]


def shape(side: Side, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[name] for name in dimension) for dimension in side)


def steps(side: Side, sizes: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """Each axis's dimension, and how far one step of the axis goes along it."""
    return {
        name: (dim, math.prod(sizes[inner] for inner in dimension[position + 1 :]))
        for dim, dimension in enumerate(side)
        for position, name in enumerate(dimension)
    }


def positions(axes: Collection[str], sizes: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Every combination of the axes' indices, the last running fastest."""
    for numbers in itertools.product(*(range(sizes[axis]) for axis in axes)):
        yield dict(zip(axes, numbers, strict=True))
