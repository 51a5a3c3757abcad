"""A computed array that the other stages read like a stored one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from converters.core.boxes import Box, slab_shape
from converters.core.dtypes import DType, Values, as_bytes
from converters.sources import Array, Chunk

# The same for every run, since the last bit of a matrix product can depend on the shape of its block.
BLOCK_ELEMENTS = 1 << 18


class Computation(Protocol):
    """Gives the values of one chunk."""

    def fill(self, block: Box, values: Values) -> None:
        """Writes a block's values into a contiguous array. The blocks come in C order, and each only once."""

    def close(self) -> None: ...


def working_dtype(dtype: DType) -> DType:
    """What values of a float type are computed in."""
    return dtype if dtype == np.float64 else np.dtype(np.float32)


def blocks_of(box: Box) -> Iterator[Box]:
    """The blocks that a chunk is computed in, in C order."""
    return box.cut(slab_shape(box.shape, BLOCK_ELEMENTS)) if box.size else iter(())


def computed_array(like: Array, chunks: Callable[[], Sequence[Chunk]], rounds_to: DType) -> Array:
    """An array with the name and shape of `like`. It stays unrounded, so that the export rounds only once."""
    return replace(like, dtype=working_dtype(rounds_to), chunks=chunks, rounds_to=rounds_to)


def computed_chunk(box: Box, dtype: DType, begin: Callable[[], Computation], inputs: Sequence[Chunk]) -> Chunk:
    """A chunk inside its array's edges, which is computed from chunks that are open at the same time."""
    block_bytes = min(box.size, BLOCK_ELEMENTS) * dtype.itemsize
    sizes = [chunk.stored_bytes for chunk in inputs]
    return Chunk(
        box,
        open=partial(_Blocks, box, dtype, begin),
        origin=inputs[0].origin,
        memory=block_bytes + sum(chunk.memory for chunk in inputs),
        implied=any(chunk.implied for chunk in inputs),
        stored_bytes=None if None in sizes else sum(size or 0 for size in sizes),
        open_files=sum(chunk.open_files for chunk in inputs),
    )


class _Blocks:
    """A chunk's stream. A block is computed straight into the reader's buffer, unless that ends inside it."""

    def __init__(self, box: Box, dtype: DType, begin: Callable[[], Computation]) -> None:
        self._dtype = dtype
        self._blocks = blocks_of(box)
        self._computation = begin()
        self._unread = memoryview(b"")

    def readinto(self, buffer: memoryview) -> int:
        if not self._unread:
            block = next(self._blocks, None)
            if block is None:
                return 0
            nbytes = block.size * self._dtype.itemsize
            if nbytes <= len(buffer):
                self._compute(block, np.ndarray(block.shape, self._dtype, buffer[:nbytes]))
                return nbytes
            values = np.empty(block.shape, self._dtype)
            self._compute(block, values)
            self._unread = as_bytes(values)
        taken, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)

    def read(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.readinto(buffer)])

    def close(self) -> None:
        self._computation.close()

    def _compute(self, block: Box, values: Values) -> None:
        with np.errstate(all="ignore"):  # NaN and infinity are reported when they are written.
            self._computation.fill(block, values)
