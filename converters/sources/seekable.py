"""Lets a library that wants a file object read from any storage."""

import io
from collections.abc import Callable
from typing import Any

from converters.storage import Blob

# Metadata is read in many small pieces that lie close together, and each read from a bucket is a request.
_LOCAL_BUFFER, _REMOTE_BUFFER = 1 << 13, 1 << 17


def seekable(blob: Blob) -> io.BufferedReader:
    """The bytes as a file object, which holds nothing open between two reads."""
    raw = RawFile(blob.size, lambda offset, size: blob.part(offset, size).read())
    return io.BufferedReader(raw, _REMOTE_BUFFER if blob.location.is_remote else _LOCAL_BUFFER)


class RawFile(io.RawIOBase):
    """A file object whose bytes come from a function that takes an offset and a size."""

    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        self._size, self._read_at = size, read_at
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        if origins[whence] + offset < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        if size <= 0:
            return 0
        buffer[:size] = self._read_at(self._position, size)
        self._position += size
        return size
