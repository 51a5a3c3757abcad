"""The unit of a plan: a strided part of one stored array that lands in one tensor."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from converters.core.boxes import Box, Shape, c_strides

Operation = Literal["multiply", "divide", "add"]
# Applied to each element in order, in float32.
Arithmetic = tuple[tuple[Operation, float], ...]


class Axis(NamedTuple):
    """One loop of a move: `size` turns, each a step along one dimension of either side.

    The source's step is always positive. A negative step in the target flips the axis.
    """

    size: int
    source_dim: int
    source_step: int
    target_dim: int
    target_step: int


class Move(NamedTuple):
    """Axes that share a dimension nest like the digits of a number. None has size 1."""

    array: str
    source: Shape
    target: Shape
    axes: tuple[Axis, ...]
    arithmetic: Arithmetic = ()

    @classmethod
    def copying(cls, array: str, shape: Shape) -> "Move":
        """The move of a whole array into a tensor of the same shape."""
        origin = (0,) * len(shape)
        return cls(
            array, origin, origin, tuple(Axis(size, dim, 1, dim, 1) for dim, size in enumerate(shape) if size > 1)
        )

    @property
    def size(self) -> int:
        """How many elements it copies."""
        return math.prod(axis.size for axis in self.axes)

    @property
    def source_box(self) -> Box:
        """The smallest box around the elements that are read."""
        shape = [1] * len(self.source)
        for axis in self.axes:
            shape[axis.source_dim] += (axis.size - 1) * axis.source_step
        return Box(self.source, tuple(shape))

    def run_length(self, target_shape: Shape) -> int:
        """How many neighbouring elements it fills in a tensor of this shape."""
        strides = c_strides(target_shape)
        length = 1
        for step, size in sorted((abs(axis.target_step) * strides[axis.target_dim], axis.size) for axis in self.axes):
            if step != length:
                break
            length *= size
        return length

    def writing_forwards(self) -> "Move":
        """The same move with each flipped loop run from its other end, so that only the source steps backwards."""
        move = self
        for position, axis in enumerate(self.axes):
            if axis.target_step < 0:
                turned = axis._replace(source_step=-axis.source_step, target_step=-axis.target_step)
                move = move._replace(
                    source=shift(move.source, axis.source_dim, (axis.size - 1) * axis.source_step),
                    target=shift(move.target, axis.target_dim, (axis.size - 1) * axis.target_step),
                    axes=(*move.axes[:position], turned, *move.axes[position + 1 :]),
                )
        return move

    def reversed(self) -> "Move":
        """The move that puts every element back."""
        move = self.writing_forwards()
        axes = tuple(Axis(a.size, a.target_dim, a.target_step, a.source_dim, a.source_step) for a in move.axes)
        arithmetic = tuple(_undo(*step) for step in reversed(move.arithmetic))
        return Move(move.array, move.target, move.source, axes, arithmetic)

    def reading(self, box: Box) -> list["Move"]:
        """The parts of this move that read from inside the box."""
        parts = [self]
        for dim, (start, size) in enumerate(zip(box.start, box.shape, strict=True)):
            parts = [clipped for part in parts for clipped in part._clip(dim, start, start + size)]
        return parts

    def writing(self, dim: int, start: int, stop: int) -> list["Move"]:
        """The parts of this move that write to a range of one target dimension."""
        return [part.reversed() for part in self.reversed()._clip(dim, start, stop)]

    def shifted(self, dim: int, distance: int) -> "Move":
        return self._replace(target=shift(self.target, dim, distance))

    def stacked(self, index: int) -> "Move":
        """The same move into a tensor that has a new first dimension."""
        axes = tuple(axis._replace(target_dim=axis.target_dim + 1) for axis in self.axes)
        return self._replace(target=(index, *self.target), axes=axes)

    def _clip(self, dim: int, start: int, stop: int) -> Iterator["Move"]:
        axes = [axis for axis in self.axes if axis.source_dim == dim]
        first = self.source[dim]
        last = first + sum((axis.size - 1) * axis.source_step for axis in axes)
        if start <= first and last < stop:
            yield self
        elif start <= last and first < stop:
            outer = max(axes, key=lambda axis: axis.source_step)
            reach = last - first - (outer.size - 1) * outer.source_step
            # Turns begin..end of the outer axis lie wholly inside; the one on either side may lie partly inside.
            begin = max(0, -((first - start) // outer.source_step))
            end = min(outer.size, (stop - 1 - reach - first) // outer.source_step + 1)
            if begin < end:
                yield self._narrow(outer, begin, end)
            for turn in sorted({begin - 1, end}):
                if 0 <= turn < outer.size:
                    yield from self._narrow(outer, turn, turn + 1)._clip(dim, start, stop)

    def _narrow(self, axis: Axis, begin: int, end: int) -> "Move":
        axes = (other._replace(size=end - begin) if other is axis else other for other in self.axes)
        return self._replace(
            source=shift(self.source, axis.source_dim, begin * axis.source_step),
            target=shift(self.target, axis.target_dim, begin * axis.target_step),
            axes=tuple(other for other in axes if other.size > 1),
        )


def shift(index: Shape, dim: int, distance: int) -> Shape:
    return (*index[:dim], index[dim] + distance, *index[dim + 1 :])


def _undo(operation: Operation, operand: float) -> tuple[Operation, float]:
    if operation == "add":
        return "add", -operand
    return ("divide" if operation == "multiply" else "multiply"), operand
