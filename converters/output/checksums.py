"""CRC-32, the checksum of zip and gzip. Those of parts combine, so bytes can be summed in any order."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from zlib_ng import zlib_ng

from converters.errors import SourceError, reason
from converters.storage.base import Blob, Stream, fill

# Fits the processor's cache, and holds whole elements of any dtype.
_READ_SIZE = 1 << 20

crc32 = zlib_ng.crc32


def as_text(crc: int) -> str:
    return f"{crc:08x}"


class Span(NamedTuple):
    """Neighbouring bytes of a file or a tensor, and their CRC."""

    start: int
    size: int
    crc: int

    @classmethod
    def of(cls, start: int, data: bytes | memoryview) -> "Span":
        return cls(start, len(data), crc32(data))

    @property
    def end(self) -> int:
        return self.start + self.size

    def followed_by(self, other: "Span") -> "Span":
        return Span(self.start, self.size + other.size, zlib_ng.crc32_combine(self.crc, other.crc, other.size))


def combined(spans: Iterable[Span]) -> int:
    """The CRC of spans that leave no gap, given in any order."""
    total = Span(0, 0, 0)
    for span in sorted(spans):
        total = total.followed_by(span)
    return total.crc


def pieces(blob: Blob) -> Iterator[bytearray]:
    """A blob's bytes, in pieces of one size but for the last."""
    if blob.size == 0:
        return
    with opened(blob) as stream:
        yield from next_pieces(stream, blob.size)


def next_pieces(stream: Stream, size: int) -> Iterator[bytearray]:
    """As `pieces`, for the next bytes of a stream."""
    for start in range(0, size, _READ_SIZE):
        piece = bytearray(min(_READ_SIZE, size - start))
        fill(stream, memoryview(piece))
        yield piece


@contextmanager
def opened(blob: Blob) -> Iterator[Stream]:
    """A blob's stream. A failed read becomes an error that names the file."""
    try:
        with closing(blob.open()) as stream:
            yield stream
    except (OSError, EOFError) as error:
        raise SourceError(f"Cannot read {blob.location}: {reason(error)}.") from error


def crc_of(blob: Blob) -> str:
    crc = 0
    for piece in pieces(blob):
        crc = crc32(piece, crc)
    return as_text(crc)


class Written:
    """The spans of one tensor that have been written, merged as they meet."""

    __slots__ = ("_by_end", "_by_start")

    def __init__(self) -> None:
        self._by_start: dict[int, Span] = {}
        self._by_end: dict[int, Span] = {}

    def add(self, span: Span) -> None:
        if span.start in self._by_start:
            raise AssertionError("part of a tensor was written twice")
        after = self._by_start.pop(span.end, None)
        if after is not None:
            span = span.followed_by(after)
        before = self._by_end.pop(span.start, None)
        if before is not None:
            span = before.followed_by(span)
        self._by_start[span.start] = span
        self._by_end[span.end] = span

    def crc_if_whole(self, size: int) -> int | None:
        """The tensor's CRC, once the spans cover exactly this size."""
        first = self._by_start.get(0)
        if first is None or first.size != size or len(self._by_start) > 1:
            return None
        return first.crc
