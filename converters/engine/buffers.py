"""Memory that is reused, because touching fresh pages costs about as much as decoding into them."""

import math
import mmap
from contextlib import suppress

import numpy as np

from converters.core.boxes import Shape
from converters.core.dtypes import DType, Values

_SMALLEST_MAPPED = 1 << 18
CACHE_LINE = 64


def allocate(size: int) -> Values:
    """Large buffers are mapped directly, so that a page costs nothing until it is touched."""
    if size < _SMALLEST_MAPPED:
        return np.empty(size, np.uint8)
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError from error
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def shaped(buffer: Values, shape: Shape, dtype: DType) -> Values:
    return np.ndarray(shape, dtype, buffer[: math.prod(shape) * dtype.itemsize])


class Arena:
    """Lends the lowest free part of one buffer, so that few pages are touched. The caller holds a lock."""

    def __init__(self, size: int) -> None:
        self.buffer = allocate(size)
        # In order of their starts.
        self._lent: list[range] = []

    def take(self, size: int) -> range | None:
        """The place of this many free bytes, or None until more have been given back."""
        start = 0
        for position, lent in enumerate(self._lent):
            if start + size <= lent.start:
                return self._lend(position, start, size)
            start = math.ceil(lent.stop / CACHE_LINE) * CACHE_LINE
        if start + size <= len(self.buffer):
            return self._lend(len(self._lent), start, size)
        return None

    def give_back(self, place: range) -> None:
        self._lent.remove(place)

    def _lend(self, position: int, start: int, size: int) -> range:
        place = range(start, start + size)
        self._lent.insert(position, place)
        return place
