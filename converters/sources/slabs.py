"""Chunks for data that is not stored as the engine reads it: little-endian, and in C order."""

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from converters.core.boxes import Box, Shape, slab_shape
from converters.core.dtypes import DType, as_bytes
from converters.sources.streams import READ_SIZE
from converters.storage.base import Pieces, Stream, fill

SLAB_BYTES = 4 << 20
# What a stream from `byte_swapped` holds.
SWAPPING_BYTES = 3 * READ_SIZE


def slabs(shape: Shape, dtype: DType) -> Iterator[Box]:
    """Boxes that cover an array, each of them a run of it in C order that is small enough to hold."""
    return iter(Box.whole(shape).cut(slab_shape(shape, SLAB_BYTES // dtype.itemsize)))


def byte_swapped(stream: Stream, dtype: DType, count: int) -> Stream:
    """A stream of this many big-endian elements, as little-endian ones."""

    def pieces() -> Generator[bytes, None, None]:
        at_once = READ_SIZE // dtype.itemsize
        with closing(stream):
            for done in range(0, count, at_once):
                values = np.empty(min(at_once, count - done), dtype)
                fill(stream, as_bytes(values))
                yield values.byteswap().tobytes()

    return Pieces(pieces())
