"""Reads any box of an array from start to end, however the array is cut into chunks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from converters.core.box_index import BoxIndex
from converters.core.boxes import Box, slab_shape
from converters.core.dtypes import Values
from converters.sources import Array, Chunk
from converters.sources.base import ChunkReader

_SLAB_BYTES = 1 << 18


class Operand:
    """An array that another is computed from. Making one lists its chunks."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._chunks = array.checked_chunks()
        whole = Box.whole(array.shape)
        # The part of each chunk that lies inside the array.
        self.boxes = [chunk.box.overlap(whole) for chunk in self._chunks]
        self._index = BoxIndex(self.boxes, len(self.boxes), len(array.shape))

    def chunks_in(self, box: Box) -> list[Chunk]:
        """The chunks that a box is read from, each with the memory that reading it takes."""
        return [as_read_in(self._chunks[position], box) for position in self._index.meeting(box)]

    def open(self, box: Box) -> "BoxReader":
        return BoxReader(self.array, box, self.chunks_in(box))


def as_read_in(chunk: Chunk, box: Box) -> Chunk:
    """The chunk, with the memory that reading its part of a box takes."""
    return chunk if chunk.box == box else replace(chunk, memory=chunk.memory + _SLAB_BYTES)


class BoxReader:
    """Gives a box block by block, in C order. What its chunks hold outside the box is decoded and passed over."""

    def __init__(self, array: Array, box: Box, chunks: Sequence[Chunk]) -> None:
        self._array = array
        self._cursors = [_Cursor(array, chunk, chunk.box.overlap(box)) for chunk in chunks]

    def read(self, block: Box) -> Values:
        """The next block, in the array's own dtype."""
        values = np.empty(block.shape, self._array.dtype)
        self.fill(block, values)
        return values

    def fill(self, block: Box, values: Values) -> None:
        """Puts the next block into a contiguous array, converted to that array's dtype."""
        for cursor in self._cursors:
            cursor.copy(block, values)

    def close(self) -> None:
        for cursor in self._cursors:
            cursor.close()


class _Cursor:
    """One chunk, which is opened for the first wanted element, and checked and closed after the last."""

    def __init__(self, array: Array, chunk: Chunk, wanted: Box) -> None:
        self._array, self._chunk, self._wanted = array, chunk, wanted
        self._uncopied = wanted.size
        self._reader: ChunkReader | None = None
        self._slabs = chunk.box.cut(slab_shape(chunk.box.shape, _SLAB_BYTES // array.dtype.itemsize))
        self._slab: Box | None = None
        self._slab_values = np.empty(0, array.dtype)

    def copy(self, block: Box, values: Values) -> None:
        """Fills the part of the block that lies in this chunk."""
        piece = block.overlap(self._wanted)
        if not piece.size:
            return
        self._reader = self._reader or ChunkReader(self._array, self._chunk)
        target = values[piece.within(block)]
        if self._wanted == self._chunk.box:
            self._copy_next_elements(self._reader, target)
        else:
            self._copy_from_slabs(self._reader, piece, target)
        self._uncopied -= piece.size
        if not self._uncopied:
            self._finish(self._reader)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def _copy_next_elements(self, reader: ChunkReader, target: Values) -> None:
        if target.dtype == self._array.dtype and target.flags.c_contiguous:
            reader.fill(target)
        else:
            stored = np.empty(target.shape, self._array.dtype)
            reader.fill(stored)
            np.copyto(target, stored, casting="unsafe")

    def _copy_from_slabs(self, reader: ChunkReader, piece: Box, target: Values) -> None:
        missing = piece.size
        while True:
            if self._slab and (shared := piece.overlap(self._slab)).size:
                np.copyto(target[shared.within(piece)], self._slab_values[shared.within(self._slab)], casting="unsafe")
                missing -= shared.size
            if not missing:
                return
            self._read_slab(reader, next(self._slabs))

    def _read_slab(self, reader: ChunkReader, slab: Box) -> None:
        self._slab, self._slab_values = slab, np.empty(slab.shape, self._array.dtype)
        reader.fill(self._slab_values)

    def _finish(self, reader: ChunkReader) -> None:
        """Reads on to the chunk's end, since its checksum is checked there."""
        if self._wanted != self._chunk.box:
            for slab in self._slabs:
                self._read_slab(reader, slab)
        reader.finish()
        self.close()
        self._slab_values = np.empty(0, self._array.dtype)
