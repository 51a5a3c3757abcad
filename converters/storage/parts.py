"""Cuts a file into the parts of an upload, and reads each without holding it in memory."""

import io
import math
from typing import BinaryIO, NamedTuple

from converters.support import stopping

# S3's least size for any part but the last.
SMALLEST = 5 << 20
# A part that fails is sent again whole, so parts grow past this only where their number is limited.
_LARGEST_BY_CHOICE = 64 << 20


class Part(NamedTuple):
    # From 1.
    number: int
    offset: int
    size: int


def cut(size: int, connections: int, most_parts: int) -> list[Part]:
    """Parts that keep every connection busy, as far as the size allows."""
    one_for_each = math.ceil(size / connections)
    part_size = max(SMALLEST, min(one_for_each, _LARGEST_BY_CHOICE), math.ceil(size / most_parts))
    offsets = range(0, size, part_size)
    return [Part(number, offset, min(part_size, size - offset)) for number, offset in enumerate(offsets, 1)]


class PartReader(io.RawIOBase):
    """A run of bytes in an open file, as a file of its own. Reading it fails once the thread should stop."""

    def __init__(self, file: BinaryIO, offset: int, size: int) -> None:
        self.size = size
        self._file = file
        self._start = offset
        file.seek(offset)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell() - self._start

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self.size}[whence]
        self._file.seek(self._start + origin + offset)
        return self.tell()

    def read(self, size: int | None = -1, /) -> bytes:
        # A request of one block is quicker to finish than to break off.
        if self.tell():
            stopping.check()
        left = max(0, self.size - self.tell())
        return self._file.read(left if size is None or size < 0 else min(size, left))
