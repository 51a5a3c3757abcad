"""How one array becomes one tensor, or a part of one, in terms of named axes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.mapping.language.axes import Side
from converters.twin.layers import Misfit, Values

Axes = list[str]


class Parts(NamedTuple):
    """An axis that consists of several runs, and which of them is meant."""

    axis: str
    names: tuple[str, ...]
    lengths: tuple[int, ...]
    position: int


@dataclass(frozen=True)
class Treatment:
    """All that a rule says, except for names."""

    stored: Side
    written: Side
    # The sizes that the array's shape does not show.
    sizes: tuple[tuple[str, int], ...] = ()
    flip: tuple[str, ...] = ()
    # An axis, and its new order as the language spells it.
    reorder: tuple[str, str] | None = None
    # What is added: to a position of the reordered axis, or to everything.
    offsets: tuple[tuple[str | None, float], ...] = ()
    # The array is this part of the tensor.
    join: Parts | None = None


@dataclass(frozen=True)
class Piece:
    source: Values
    tensor: str
    treatment: Treatment
    # The tensor is this part of the array.
    cut: Parts | None = None


@dataclass(frozen=True)
class Filler:
    """A tensor, or what is left of a joined one, for which the source's layer has nothing since it computes without."""

    tensor: str
    value: float


class View:
    """The axes of one array. They can be split further, as a transform needs."""

    def __init__(self, shape: Shape, names: Sequence[str] = ()) -> None:
        names = names or [f"axis{dim}" for dim in range(len(shape))]
        self.sizes = dict(zip(names, shape, strict=True))
        self._dimensions = [[name] for name in names]
        self._stated: list[str] = []

    @property
    def axes(self) -> Axes:
        return [axis for dimension in self._dimensions for axis in dimension]

    def size(self, axes: Iterable[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def take(self, axes: Axes, size: int, name: str) -> tuple[Axes, Axes]:
        """The first axes that make up a size, and the rest. An axis that is split gives its outer part the name."""
        for position, axis in enumerate(axes):
            if size == 1:
                return axes[:position], axes[position:]
            if self.sizes[axis] and size % self.sizes[axis] == 0:
                size //= self.sizes[axis]
            elif self.sizes[axis] and self.sizes[axis] % size == 0:
                return [*axes[:position], self._split(axis, size, name)], axes[position:]
            else:
                raise Misfit
        if size != 1:
            raise Misfit
        return axes, []

    def _split(self, axis: str, size: int, name: str) -> str:
        while name in self.sizes:
            name += "_"
        self.sizes[name], self.sizes[axis] = size, self.sizes[axis] // size
        self._stated.append(name)
        dimension = next(dimension for dimension in self._dimensions if axis in dimension)
        dimension.insert(dimension.index(axis), name)
        return name

    def spread(self, axes: Axes, shape: Shape) -> list[Axes]:
        """The axes, in their order, as the dimensions of a shape."""
        dimensions = []
        for size in shape:
            taken, axes = self.take(axes, size, "outer")
            dimensions.append(taken)
        if self.size(axes) != 1:
            raise Misfit
        return dimensions

    def treatment(self, written: Sequence[Axes], parts_axis: str | None = None) -> Treatment:
        """Axes of size 1 are left out, except one that has parts."""

        def side(dimensions: Sequence[Axes]) -> Side:
            kept = ([axis for axis in axes if self.sizes[axis] != 1 or axis == parts_axis] for axes in dimensions)
            return Side(tuple(map(tuple, kept)))

        # An axis with parts gets its size from them.
        sizes = tuple((axis, self.sizes[axis]) for axis in self._stated if self.sizes[axis] != 1 and axis != parts_axis)
        return Treatment(side(self._dimensions), side(written), sizes)
