"""Cuts one array two ways: into slabs that suit its chunks, and into tiles that suit the output."""

import array as compact
import math
import tempfile
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from converters.core.boxes import Box, Shape, even_step, slab_shape
from converters.core.dtypes import Values
from converters.core.moves import Move
from converters.core.tensors import Tensor
from converters.sources.base import Array, Chunk, ChunkReader

_USUAL_BLOCK = 4 << 20
_SMALLEST_PIECE = 1 << 16
# Tiles take at least this many neighbouring elements of the source, so that gathering copies whole cache lines.
_SHORTEST_ROW = 128


def block_bytes(array: Array) -> int:
    """When every tile needs every slab, they share block² / array bytes; large arrays need larger blocks."""
    return max(_USUAL_BLOCK, math.isqrt(array.nbytes * _SMALLEST_PIECE))


class Delivery(NamedTuple):
    tensor_index: int
    tensor: Tensor
    move: Move


@dataclass(slots=True, eq=False)
class Tile:
    box: Box
    missing: int
    deliveries: list[Delivery] = field(default_factory=list)
    # A tile gathers its pieces in a buffer, or one after another in a region of the scratch file.
    buffer: Values | None = None
    region: int | None = None
    parked_bytes: int = 0
    parked_slabs: "compact.array[int]" = field(default_factory=lambda: compact.array("I"))

    @property
    def is_placed(self) -> bool:
        return self.buffer is not None or self.region is not None


class Cursor:
    """How far one chunk has been decoded."""

    def __init__(self, chunk: Chunk, elements: int) -> None:
        self.chunk = chunk
        self.reader: ChunkReader | None = None
        self._slabs = chunk.box.cut(slab_shape(chunk.box.shape, elements))
        self.slab = next(self._slabs)

    def advance(self) -> bool:
        following = next(self._slabs, None)
        self.slab = self.slab if following is None else following
        return following is not None

    def close(self) -> None:
        if self.reader:
            self.reader.close()
            self.reader = None

    def __lt__(self, other: "Cursor") -> bool:
        return self.slab.start < other.slab.start


class Job:
    """The work on one array."""

    def __init__(self, array: Array, deliveries: list[Delivery], block: int, scratch_folder: Path | None) -> None:
        self.array, self.whole = array, Box.whole(array.shape)
        # If all of the array is converted alike, that is done while gathering, which saves a pass and often memory.
        conversions = {(delivery.tensor.dtype, delivery.move.arithmetic) for delivery in deliveries}
        dtype, arithmetic = conversions.pop()
        self.converts_early = not conversions and dtype.itemsize <= array.dtype.itemsize
        self.dtype, self.arithmetic = (dtype, arithmetic) if self.converts_early else (array.dtype, ())

        elements = max(1, block // array.dtype.itemsize)
        self._cell = _tile_shape(array.shape, deliveries, elements)
        self._tiles: dict[Shape, Tile] = {}
        for delivery in deliveries:
            self._distribute(delivery)
        self.unwritten = len(self._tiles)

        chunks = sorted(array.chunks(), key=lambda chunk: chunk.box.start)
        self.unopened = deque(Cursor(chunk, elements) for chunk in chunks if self._is_needed(chunk.box))
        # Open chunks that no worker holds, as a heap: taking the earliest slab advances them side by side.
        self.resting: list[Cursor] = []
        self.unfinished = len(self.unopened)
        self.slabs: list[Box] = []
        self._scratch_folder, self._scratch_size = scratch_folder, 0
        self._scratch: IO[bytes] | None = None

    def _distribute(self, delivery: Delivery) -> None:
        for index in delivery.move.source_box.cells(self._cell):
            start = tuple(at * size for at, size in zip(index, self._cell, strict=True))
            box = Box(start, self._cell).overlap(self.whole)
            for move in delivery.move.reading(box):
                if index not in self._tiles:
                    self._tiles[index] = Tile(box, missing=box.size)
                self._tiles[index].deliveries.append(delivery._replace(move=move))

    def _is_needed(self, box: Box) -> bool:
        return box.size > 0 and any(index in self._tiles for index in box.cells(self._cell))

    def tiles_in(self, slab: Box) -> list[Tile]:
        inside = slab.overlap(self.whole)
        cells = inside.cells(self._cell) if inside.size else ()
        return [self._tiles[index] for index in cells if index in self._tiles]

    def nbytes(self, box: Box) -> int:
        return box.size * self.dtype.itemsize

    def park(self, tile: Tile) -> None:
        # The file has no name, so even a killed run leaves nothing.
        self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._scratch_folder, buffering=0)  # noqa: SIM115
        tile.region, self._scratch_size = self._scratch_size, self._scratch_size + self.nbytes(tile.box)

    @property
    def scratch(self) -> int:
        assert self._scratch
        return self._scratch.fileno()

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()


def _tile_shape(shape: Shape, deliveries: list[Delivery], elements: int) -> Shape:
    """Grows along the output's fastest axes first, so that a tile is written in few, long runs."""
    if math.prod(shape) <= elements:
        return shape
    largest = max((delivery.move for delivery in deliveries), key=lambda move: math.prod(a.size for a in move.axes))
    axes = sorted(largest.axes, key=lambda axis: (-axis.target_dim, axis.target_step))
    cell = [1] * (len(shape) - 1) + [min(shape[-1], _SHORTEST_ROW, elements)]
    for dim in dict.fromkeys([*(axis.source_dim for axis in axes), *reversed(range(len(shape)))]):
        room = elements // (math.prod(cell) // cell[dim])
        if room < shape[dim]:
            # Whole turns of an axis, such as whole heads, keep a move in one piece.
            unit = max((a.source_step for a in axes if a.source_dim == dim and a.source_step <= room), default=1)
            cell[dim] = even_step(-(-shape[dim] // unit), room // unit) * unit
            break
        cell[dim] = shape[dim]
    return tuple(cell)
