"""Tensor bundles: an .index table that points into .data files."""

import hashlib
from collections.abc import Generator, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import google_crc32c

from converters.core.boxes import Box, Shape, tile_exactly
from converters.core.dtypes import DType
from converters.errors import SourceError
from converters.sources import streams
from converters.sources.base import Array, Checkpoint, Chunk, by_name, check_name, check_shape
from converters.sources.tensorflow import names, object_graph, proto, table
from converters.storage.base import Blob, Location, Pieces, Stream, pieces_of
from converters.support import limits, protobuf
from converters.support.protobuf import Message
from converters.support.untrusted import malformed, parsing

_HEADER_KEY, _GRAPH_KEY = b"", b"_CHECKPOINTABLE_OBJECT_GRAPH"
_SLICE_KEY_START = b"\x00"
# Field numbers in BundleHeaderProto and BundleEntryProto.
_NUM_SHARDS, _ENDIANNESS = 1, 2
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CRC, _SLICES = range(1, 8)


class _Tensor(NamedTuple):
    key: bytes
    name: str
    shape: Shape
    dtype: DType


class _Place(NamedTuple):
    """Where the bytes of a tensor, or of one of its slices, lie."""

    shard: int
    offset: int
    size: int
    crc: int

    @classmethod
    def of(cls, entry: Message) -> "_Place":
        return cls(entry.number(_SHARD), entry.number(_OFFSET), entry.number(_SIZE), entry.number(_CRC))


def read_bundle(folder: Location, prefix: str) -> Checkpoint:
    bundle = _Bundle(folder, prefix)
    arrays = by_name(bundle.arrays())
    if graph := bundle.object_graph():
        named = names.from_graph(arrays, graph, bundle.checksums)
        return Checkpoint(
            named.arrays, bundle.fingerprint, folder, notices=named.notices, former_paths=named.former_paths
        )
    return Checkpoint(names.from_keys(arrays), bundle.fingerprint, folder)


class _Bundle:
    def __init__(self, folder: Location, prefix: str) -> None:
        self._folder = folder
        self._prefix = prefix
        self._listing = folder.entries()
        self._index = folder / f"{prefix}.index"
        with parsing(self._index):
            self._entries = _read_index(self._index)
            header = Message(self._entries.pop(_HEADER_KEY))
            is_big_endian = header.number(_ENDIANNESS)
            self._shards = header.number(_NUM_SHARDS)
        if is_big_endian:
            raise SourceError(f"{self._index} was written on a big-endian machine, which is not supported.")

    def fingerprint(self) -> str:
        """The index holds a checksum of every tensor."""
        return hashlib.sha256(self._index.read()).hexdigest()

    @cached_property
    def _tensors(self) -> list[_Tensor]:
        with parsing(self._index):
            return list(_decode_tensors(self._entries))

    @cached_property
    def _tensors_by_name(self) -> dict[str, _Tensor]:
        return {tensor.name: tensor for tensor in self._tensors}

    def arrays(self) -> list[Array]:
        return [
            Array(tensor.name, tensor.shape, tensor.dtype, partial(self._chunks, tensor)) for tensor in self._tensors
        ]

    def checksums(self, name: str) -> tuple[int, ...]:
        """Those of a tensor's slices, which tell equal tensors from others without reading them."""
        with parsing(self._index):
            return tuple(place.crc for _, place in _decode_slices(self._entries, self._tensors_by_name[name]))

    def _chunks(self, tensor: _Tensor) -> list[Chunk]:
        entry = f"The entry of {tensor.name} in {self._index}"
        with parsing(entry):
            slices = _decode_slices(self._entries, tensor)
        if not tile_exactly((box for box, _ in slices), tensor.shape):
            raise malformed(entry, "its slices do not cover the variable exactly once")
        chunks = []
        for box, place in slices:
            blob = self._data(place)
            if blob.size != box.size * tensor.dtype.itemsize:
                raise malformed(entry, "its size does not match its shape")
            memory = streams.READ_SIZE + blob.stream_memory
            chunks.append(Chunk(box, partial(_checked, blob, place.crc), blob.location, memory))
        return chunks

    def _data(self, place: _Place) -> Blob:
        file = self._folder / f"{self._prefix}.data-{place.shard:05}-of-{self._shards:05}"
        file.require_size(self._listing.get(file.name), place.offset + place.size)
        return Blob(file, place.offset, place.size)

    def object_graph(self) -> object_graph.Graph | None:
        """None in a checkpoint of TensorFlow 1."""
        if _GRAPH_KEY not in self._entries:
            return None
        with parsing(self._index):
            place = _Place.of(Message(self._entries[_GRAPH_KEY]))
        blob = self._data(place)
        blob.location.refuse_pointer()
        with parsing(blob.location):
            return object_graph.decode(_decode_string(blob.read(), place.crc))


def _read_index(file: Location) -> dict[bytes, bytes]:
    entries = {}
    size = 0
    for _, block in table.blocks(file):
        for key, value in table.entries(block):
            entries[key] = bytes(value)
            size += len(key) + len(value) + 1
        if size > limits.METADATA_BYTES:
            raise ValueError("it unpacks past the size limit")
    return entries


def _decode_tensors(entries: dict[bytes, bytes]) -> Iterator[_Tensor]:
    """The tensors that hold numbers."""
    for key, value in entries.items():
        if key.startswith(_SLICE_KEY_START):
            continue
        entry = Message(value)
        dtype = proto.dtype(entry.number(_DTYPE))
        if dtype is not None:
            tensor = _Tensor(key, protobuf.text(key), proto.shape(entry.message(_SHAPE)), dtype)
            check_name(tensor.name)
            check_shape(tensor.shape, dtype)
            yield tensor


def _decode_slices(entries: dict[bytes, bytes], tensor: _Tensor) -> list[tuple[Box, _Place]]:
    """A tensor that is not sliced is its own only slice."""
    entry = Message(entries[tensor.key])
    slices = []
    for part in entry.messages(_SLICES):
        slice_entry = Message(entries[proto.slice_key(tensor.key, part)])
        slices.append((proto.box(part, tensor.shape), _Place.of(slice_entry)))
    return slices or [(Box.whole(tensor.shape), _Place.of(entry))]


def _decode_string(data: bytes, expected_crc: int) -> bytes:
    """A string is stored as its length, that length's checksum, and its bytes."""
    length, at = protobuf.varint(data, 0)
    crc = google_crc32c.value((length % 2**32).to_bytes(4, "little") + data[at:])
    if table.masked(crc) != expected_crc:
        raise ValueError("the object graph fails its CRC checksum")
    return data[at + 4 :]


def _checked(blob: Blob, expected: int) -> Stream:
    """The blob's bytes, as a stream that fails at its end if their checksum is another."""

    def pieces() -> Generator[bytes, None, None]:
        crc = 0
        for piece in pieces_of(blob.open(), streams.READ_SIZE):
            crc = google_crc32c.extend(crc, piece)
            yield piece
        if table.masked(crc) != expected:
            raise ValueError("the data fails its CRC checksum")

    return Pieces(pieces())
