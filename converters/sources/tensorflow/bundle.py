"""Tensor bundles: an .index table that points into .data files."""

import hashlib
from collections.abc import Generator, Iterator
from functools import partial

import google_crc32c

from converters.core.boxes import Box, Shape, tile_exactly
from converters.core.dtypes import DType
from converters.errors import SourceError
from converters.sources import streams
from converters.sources.base import Array, Checkpoint, Chunk, by_name
from converters.sources.tensorflow import names, proto, table
from converters.sources.tensorflow.proto import Message
from converters.storage.base import Blob, Location, Pieces, Stream, pieces_of
from converters.support import limits
from converters.support.untrusted import parsing

_GRAPH_KEY = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_NUM_SHARDS, _ENDIANNESS = 1, 2
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC, _SLICES = range(1, 8)


def read_bundle(folder: Location, prefix: str) -> Checkpoint:
    index = folder / f"{prefix}.index"
    with parsing(index):
        bundle = _Bundle(folder, prefix)
        arrays, notices = names.with_model_paths(by_name(bundle.arrays()), bundle.object_graph())
    # The index holds a checksum of every tensor.
    return Checkpoint(arrays, lambda: hashlib.sha256(index.read()).hexdigest(), folder, notices=tuple(notices))


class _Bundle:
    def __init__(self, folder: Location, prefix: str) -> None:
        self._folder, self._prefix, self._listing = folder, prefix, folder.entries()
        self._index = folder / f"{prefix}.index"
        self._entries: dict[bytes, bytes] = {}
        size = 0
        for _, block in table.blocks(self._index):
            for key, value in table.entries(block):
                self._entries[key] = bytes(value)
                size += len(key) + len(value) + 1
            if size > limits.METADATA_BYTES:
                raise ValueError("it unpacks past the size limit")
        header = Message(self._entries.pop(b""))
        if header.number(_ENDIANNESS):
            raise SourceError(f"{self._index} was written on a big-endian machine, which is not supported.")
        self._shards = header.number(_NUM_SHARDS)

    def arrays(self) -> Iterator[Array]:
        for key, value in self._entries.items():
            if not key.startswith(b"\x00"):
                entry = Message(value)
                if (dtype := proto.dtype(entry.number(_DTYPE))) is not None:
                    shape = proto.shape(entry.message(_SHAPE))
                    yield Array(proto.text(key), shape, dtype, partial(self._chunks, key, shape, dtype))

    def _chunks(self, key: bytes, shape: Shape, dtype: DType) -> list[Chunk]:
        with parsing(f"The entry of {proto.text(key)} in {self._index}"):
            entry = Message(self._entries[key])
            parts = [
                (proto.box(part, shape), Message(self._entries[proto.slice_key(key, part)]))
                for part in entry.messages(_SLICES)
            ] or [(Box.whole(shape), entry)]
            if not tile_exactly((box for box, _ in parts), shape):
                raise ValueError("its slices do not cover the variable exactly once")
            chunks = []
            for box, part in parts:
                blob = self._data(part)
                if blob.size != box.size * dtype.itemsize:
                    raise ValueError("its size does not match its shape")
                opener = partial(_checked, blob, part.number(_CRC))
                chunks.append(Chunk(box, opener, blob.location, streams.READ_SIZE + blob.stream_memory))
            return chunks

    def _data(self, entry: Message) -> Blob:
        file = self._folder / f"{self._prefix}.data-{entry.number(_SHARD):05}-of-{self._shards:05}"
        file.require_size(self._listing.get(file.name), entry.number(_OFFSET) + entry.number(_SIZE))
        return Blob(file, entry.number(_OFFSET), entry.number(_SIZE))

    def object_graph(self) -> Message | None:
        if _GRAPH_KEY not in self._entries:
            return None
        entry = Message(self._entries[_GRAPH_KEY])
        blob = self._data(entry)
        blob.location.refuse_pointer()
        with parsing(blob.location):
            # A string is its length, that length's checksum, and its bytes.
            data = blob.read()
            length, at = proto.varint(data, 0)
            crc = google_crc32c.value((length % 2**32).to_bytes(4, "little") + data[at:])
            if table.masked(crc) != entry.number(_CRC):
                raise ValueError("the object graph fails its CRC checksum")
            return Message(data[at + 4 :])


def _checked(blob: Blob, expected: int) -> Stream:
    def pieces() -> Generator[bytes, None, None]:
        crc = 0
        for piece in pieces_of(blob.open(), streams.READ_SIZE):
            crc = google_crc32c.extend(crc, piece)
            yield piece
        if table.masked(crc) != expected:
            raise ValueError("the data fails its CRC checksum")

    return Pieces(pieces())
