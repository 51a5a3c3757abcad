"""Memory that is reused, because touching fresh pages costs about as much as decoding into them."""

import math
import mmap
from collections import defaultdict
from contextlib import suppress

import numpy as np

from converters.core.boxes import Shape
from converters.core.dtypes import DType, Values

_GRAIN = 1 << 18


def allocate(size: int) -> Values:
    """Large buffers are mapped directly, so that dropping one gives its pages back at once."""
    if size < _GRAIN:
        return np.empty(size, np.uint8)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def shaped(buffer: Values, shape: Shape, dtype: DType) -> Values:
    return buffer[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


def capacity(size: int) -> int:
    return size if size < _GRAIN else -(-size // _GRAIN) * _GRAIN


class Pool:
    """Lends buffers up to a total size. The caller holds a lock."""

    def __init__(self, size: int) -> None:
        self.available = size
        self._idle: dict[int, list[Values]] = defaultdict(list)

    def take(self, size: int) -> Values:
        size = capacity(size)
        self.available -= size
        if self._idle.get(size):
            return self._idle[size].pop()
        # Dropping as much idle memory as is allocated keeps the total at the most that was ever lent.
        excess = size
        for idle in self._idle.values():
            while idle and excess > 0:
                excess -= len(idle.pop())
        return allocate(size)

    def give_back(self, buffer: Values) -> None:
        self.available += len(buffer)
        if len(buffer) >= _GRAIN:
            self._idle[len(buffer)].append(buffer)
