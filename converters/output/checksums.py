"""CRC-32, the checksum of zip and gzip. Those of parts combine, so bytes can be summed in any order."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from zlib_ng import zlib_ng

from converters.errors import SourceError, reason
from converters.storage.base import Blob, Stream, fill

# Fits the processor's cache, and holds whole elements of any dtype.
_READ_SIZE = 1 << 20
# Powers with this exponent differ for all offsets below the prime.
_EXPONENT, _PRIME = 17, 2**61 - 1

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
    """The sum of the spans of one tensor that have been written. It is as small for millions of spans as for one."""

    __slots__ = ("_balance", "_crc", "_missing", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._missing = size
        self._crc = 0
        # Each span's end cancels the start of the next, so spans with no gap and no overlap bring this to zero.
        self._balance = _scrambled(0) - _scrambled(size)

    def add(self, span: Span) -> None:
        if span.size > self._missing or span.end > self._size:
            raise AssertionError("part of a tensor was written twice")
        self._missing -= span.size
        self._balance += _scrambled(span.end) - _scrambled(span.start)
        # CRCs are linear: a span's part of the whole depends only on how many bytes follow it.
        self._crc ^= zlib_ng.crc32_combine(span.crc, 0, self._size - span.end)

    def crc_if_whole(self) -> int | None:
        """The tensor's CRC, once the spans cover it exactly."""
        if self._missing:
            return None
        if self._balance:
            raise AssertionError("part of a tensor was written twice")
        return self._crc


def _scrambled(offset: int) -> int:
    """A number that looks random, so that the ends of spans which do not meet cannot be expected to cancel."""
    return pow(offset, _EXPONENT, _PRIME)
