"""Puts an array's chunks into groups: boxes of whole chunks that are decoded side by side."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from converters.core.boxes import Box, Shape, c_strides, grown, tile_exactly
from converters.errors import SourceError
from converters.sources import Array


class Group(NamedTuple):
    # It may reach past the array's edge, as its chunks may.
    box: Box
    chunk_count: int
    # Gives the positions of its chunks among the array's.
    members: Callable[[], Iterable[int]]


class Grouping:
    """Chunks on a regular grid can be grouped in any multiple of their shape. Others form one group, or one each."""

    def __init__(self, array: Array) -> None:
        self.chunks = array.chunks()
        self._whole = Box.whole(array.shape)
        # The most that one open chunk holds.
        self.stream_bytes = 0
        self.stream_files = 1
        # The shape of every chunk, if they lie on a grid in C order.
        self._cell = self._regular_cell()
        if self._cell is not None:
            self._counts = _cells_to_cover(array.shape, self._cell)
            self._reach = _times(self._counts, self._cell)
        elif tile_exactly((chunk.box.overlap(self._whole) for chunk in self.chunks), array.shape):
            self.stream_bytes = max(chunk.memory for chunk in self.chunks)
            self.stream_files = max(chunk.open_files for chunk in self.chunks)
            ends = (tuple(map(operator.add, chunk.box.start, chunk.box.shape)) for chunk in self.chunks)
            self._reach = tuple(map(max, zip(*ends, strict=True)))
        else:
            raise SourceError(
                f"The stored chunks of {array.name} do not cover it exactly, so part of it has no values. "
                "Copy or download the checkpoint again."
            )

    def _regular_cell(self) -> Shape | None:
        if not self.chunks or not self.chunks[0].box.size:
            return None
        cell = self.chunks[0].box.shape
        if len(self.chunks) != math.prod(_cells_to_cover(self._whole.shape, cell)):
            return None
        for chunk, box in zip(self.chunks, self._whole.cut(cell), strict=True):
            if chunk.box not in (box, Box(box.start, cell)):
                return None
            self.stream_bytes = max(self.stream_bytes, chunk.memory)
            self.stream_files = max(self.stream_files, chunk.open_files)
        return cell

    def shape_around(self, shape: Shape, elements: int) -> Shape:
        """The shape of the smallest group that holds a shape. Small chunks are joined up to a number of elements."""
        if self._cell is None:
            return self._reach
        least = tuple(map(min, _cells_to_cover(shape, self._cell), self._counts))
        counts = grown(least, self._counts, reversed(range(len(shape))), elements // math.prod(self._cell))
        return _times(counts, self._cell)

    def chunks_in(self, group_shape: Shape) -> int:
        if self._cell is None:
            return len(self.chunks)
        return math.prod(group_shape) // math.prod(self._cell)

    def groups(self, shape: Shape | None) -> Iterator[Group]:
        """All groups of a shape that `shape_around` gave. Without a shape, each chunk is a group."""
        if shape is None:
            for position, chunk in enumerate(self.chunks):
                if chunk.box.size:
                    yield Group(chunk.box, 1, partial(range, position, position + 1))
        else:
            for box in Box.whole(self._reach).cut(shape):
                yield Group(box, self.chunks_in(box.shape), partial(self._members, box))

    def _members(self, group: Box) -> Iterable[int]:
        if self._cell is None or group.shape == self._reach:
            return range(len(self.chunks))
        strides = c_strides(self._counts)
        return (sum(_times(index, strides)) for index in group.cells(self._cell))


def _cells_to_cover(shape: Shape, cell: Shape) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, cell, strict=True))


def _times(left: Shape, right: Shape) -> Shape:
    return tuple(map(operator.mul, left, right))
