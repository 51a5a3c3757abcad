"""Streams of decoded bytes."""

import io
from collections.abc import Callable, Generator, Iterable
from contextlib import closing

import zstandard
from zlib_ng import gzip_ng

from converters.storage.base import Blob, Pieces, Stream, pieces_of

READ_SIZE = 1 << 18
# The decoder takes the GIL for each read, so these are larger.
_ZSTD_READ_SIZE = 1 << 20
# What a zstd stream holds beside its window: one read, and the decoder's own buffers.
ZSTD_BYTES = _ZSTD_READ_SIZE + (1 << 19)


def joined(blobs: Iterable[Blob]) -> Stream:
    return Pieces(piece for blob in blobs for piece in pieces_of(blob.open(), READ_SIZE))


def repeated(element: bytes, count: int) -> Stream:
    run = READ_SIZE // len(element)
    return Pieces(element * min(run, count - done) for done in range(0, count, run))


def computed(produce: Callable[[], bytes]) -> Stream:
    return io.BytesIO(produce())


def zstd(blob: Blob, window: int) -> Stream:
    decoder = zstandard.ZstdDecompressor(max_window_size=window)
    return decoder.stream_reader(blob.open(), read_size=_ZSTD_READ_SIZE, read_across_frames=True)  # type: ignore[arg-type]


def gzip(blob: Blob) -> Stream:
    def pieces() -> Generator[bytes, None, None]:
        with closing(blob.open()) as stored:
            yield from pieces_of(gzip_ng.GzipFile(fileobj=stored, mode="rb"), READ_SIZE)

    return Pieces(pieces())
