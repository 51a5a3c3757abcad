"""CRC-32, the checksum of zip and gzip. Those of parts combine, so bytes can be summed in any order."""

from collections.abc import Iterable, Iterator

from zlib_ng import zlib_ng

from converters.errors import SourceError, reason
from converters.storage.base import Blob, pieces_of

_READ_SIZE = 1 << 20

crc32 = zlib_ng.crc32


def as_text(crc: int) -> str:
    return f"{crc:08x}"


def combined(parts: Iterable[tuple[int, int]]) -> int:
    """From the size and CRC of each part, in order."""
    total = 0
    for size, crc in parts:
        total = zlib_ng.crc32_combine(total, crc, size)
    return total


def pieces(blob: Blob) -> Iterator[bytes]:
    try:
        yield from pieces_of(blob.open(), _READ_SIZE)
    except OSError as error:
        raise SourceError(f"Cannot read {blob.location}: {reason(error)}.") from error


def crc_of(blob: Blob) -> str:
    crc = 0
    for piece in pieces(blob):
        crc = crc32(piece, crc)
    return as_text(crc)


class Runs:
    """The parts of one tensor that have been written, merged as they meet."""

    __slots__ = ("_by_end", "_by_start")

    def __init__(self) -> None:
        self._by_start: dict[int, tuple[int, int]] = {}
        self._by_end: dict[int, int] = {}

    def add(self, start: int, size: int, crc: int) -> None:
        if start in self._by_start:
            raise AssertionError("part of a tensor was written twice")
        if (after := self._by_start.pop(start + size, None)) is not None:
            size, crc = size + after[0], zlib_ng.crc32_combine(crc, after[1], after[0])
        if start in self._by_end:
            start = self._by_end.pop(start)
            before_size, before_crc = self._by_start[start]
            size, crc = before_size + size, zlib_ng.crc32_combine(before_crc, crc, size)
        self._by_start[start], self._by_end[start + size] = (size, crc), start

    def whole(self, size: int) -> int | None:
        """The CRC, once the runs cover exactly this size."""
        first = self._by_start.get(0)
        return first[1] if first and first[0] == size and len(self._by_start) == 1 else None
