"""Arrays in zarr 2 and zarr 3."""

import itertools
import json
import math
import operator
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, overload

import google_crc32c
import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, Shape, c_strides
from converters.errors import SourceError
from converters.sources import streams
from converters.sources.base import Chunk, ChunkGrid, check_shape
from converters.sources.orbax.stores import Store
from converters.storage import Blob, Stream
from converters.support import limits
from converters.support.forks import require_usable_tensorstore
from converters.support.untrusted import json_object, parsing

METADATA_KEYS = (".zarray", "zarr.json")
_ABSENT = 2**64 - 1
_PLACE = struct.Struct("<QQ")
_MB = 1 << 20
# So few are quicker to list than to check now and make later.
_FEW_CHUNKS = 16


class _Cell(NamedTuple):
    key: str
    box: Box


@dataclass(frozen=True)
class Format:
    """What an array's metadata says."""

    metadata: dict[str, Any]
    shape: Shape
    dtype: dtypes.DType
    # One key holds a cell of this shape. With zarr 3's sharding it is cut further, into chunks.
    cell: Shape
    chunk: Shape
    has_index: bool
    key_prefix: tuple[str, ...]
    separator: str
    # none, zstd or gzip; anything else is left to tensorstore.
    codec: str
    level: int

    @cached_property
    def grid(self) -> Shape:
        """The number of chunks along each dimension."""
        return tuple(-(-size // chunk) for size, chunk in zip(self.shape, self.chunk, strict=True))

    @cached_property
    def only_chunk(self) -> _Cell | None:
        """Set if the array is stored in one piece, as most small ones are."""
        if self.chunk != self.cell or math.prod(self.grid) != 1:
            return None
        box = Box.whole(self.chunk)
        return _Cell(self.key(box.start), box)

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @cached_property
    def decoder_memory(self) -> int | None:
        """None for a codec that decodes a chunk whole."""
        return {"none": 0, "gzip": _MB, "zstd": streams.ZSTD_BYTES + _zstd_window(self.level)}.get(self.codec)

    def key(self, index: Shape) -> str:
        return self.separator.join((*self.key_prefix, *map(str, index))) or "0"


def parse(data: bytes) -> Format:
    metadata = json_object(data)
    found = _parse_3(metadata) if metadata.get("zarr_format") == 3 else _parse_2(metadata)
    for shape in (found.shape, found.cell, found.chunk):
        check_shape(shape, found.dtype)
    sizes = zip(found.shape, found.cell, found.chunk, strict=True)
    if any(chunk < 1 or cell < 1 or cell % chunk for _, cell, chunk in sizes):
        raise ValueError("invalid chunk shape")
    counts = (
        -(-size // cell) * (cell // chunk)
        for size, cell, chunk in zip(found.shape, found.cell, found.chunk, strict=True)
    )
    if math.prod(count or 1 for count in counts) > limits.CHUNKS_PER_ARRAY:
        raise ValueError(f"more chunks than the limit of {limits.CHUNKS_PER_ARRAY:,}")
    return found


def _parse_2(metadata: dict[str, Any]) -> Format:
    compressor = metadata["compressor"] or {"id": "none"}
    is_plain = metadata["order"] == "C" and not metadata.get("filters") and not metadata["dtype"].startswith(">")
    cell = tuple(metadata["chunks"])
    return Format(
        metadata,
        tuple(metadata["shape"]),
        dtypes.parse(metadata["dtype"]),
        cell,
        cell,
        has_index=False,
        key_prefix=(),
        separator=_separator(metadata.get("dimension_separator", ".")),
        codec=str(compressor["id"]) if is_plain else "other",
        level=int(compressor.get("level", 0)),
    )


def _parse_3(metadata: dict[str, Any]) -> Format:
    cell = chunk = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, has_index = metadata["codecs"], False
    if _names(codecs) == ["sharding_indexed"]:
        sharding = codecs[0]["configuration"]
        usual_index = _names(sharding["index_codecs"]) == ["bytes", "crc32c"]
        if usual_index and sharding.get("index_location", "end") == "end" and _codec(sharding["codecs"]) != "other":
            codecs, chunk, has_index = sharding["codecs"], tuple(sharding["chunk_shape"]), True
    encoding = metadata["chunk_key_encoding"]
    is_default = encoding["name"] == "default"
    return Format(
        metadata,
        tuple(metadata["shape"]),
        dtypes.parse(metadata["data_type"]),
        cell,
        chunk,
        has_index,
        key_prefix=("c",) if is_default else (),
        separator=_separator(encoding.get("configuration", {}).get("separator", "/" if is_default else ".")),
        codec=_codec(codecs),
        level=int(codecs[-1].get("configuration", {}).get("level", 0)),
    )


def _separator(text: str) -> str:
    if text not in (".", "/"):
        raise ValueError(f"invalid key separator {text!r}")
    return text


def _names(codecs: list[dict[str, Any]]) -> list[str]:
    """A big-endian `bytes` codec counts as another codec."""
    return [codec["name"] + "-big" * (codec.get("configuration", {}).get("endian") == "big") for codec in codecs]


def _codec(codecs: list[dict[str, Any]]) -> str:
    streamed = {("bytes",): "none", ("bytes", "zstd"): "zstd", ("bytes", "gzip"): "gzip"}
    return streamed.get(tuple(_names(codecs)), "other")


@dataclass(slots=True)
class Zarr:
    store: Store
    # The keys' common start: the array's name and a slash.
    prefix: str
    format: Format
    # Whether the writer stored every chunk, also those that hold only the fill value.
    is_dense: bool
    # Where it lies, for messages.
    origin: object

    def chunks(self) -> Sequence[Chunk]:
        """In C order of the grid. Raises SourceError if one is lost or short."""
        form = self.format
        if form.only_chunk:
            key = self.prefix + form.only_chunk.key
            return [self.chunk(key, form.only_chunk.box, self.store.get(key), form.has_index)]
        grid = _Grid(self)
        if len(grid) <= _FEW_CHUNKS:
            return list(grid)
        grid.require_whole()
        return grid

    def chunk(self, key: str, box: Box, blob: Blob | None, has_index: bool) -> Chunk:
        form = self.format
        if blob is None:
            filled = partial(streams.repeated, self._fill_value(key), box.size)
            return Chunk(box, filled, self.origin, implied=True, stored_bytes=0)
        self.require_data(key, blob)
        memory = form.decoder_memory
        if memory is None:
            memory = 3 * blob.size + 4 * form.chunk_bytes
        opener = partial(self._open, key, box, blob, has_index)
        return Chunk(box, opener, blob.location, memory + blob.stream_memory, stored_bytes=blob.size)

    def require_data(self, key: str, blob: Blob | None) -> None:
        """Refuses a chunk that is short, or absent where that does not stand for the fill value."""
        # Of a compressed chunk, the size shows only whether anything is there.
        least_size = self.format.chunk_bytes if self.format.codec == "none" else 1
        if blob is None:
            self._fill_value(key)
        elif blob.size < least_size:
            blob.location.refuse_pointer()
            raise SourceError(f"Chunk {key} in {blob.location} is cut short. Copy or download the checkpoint again.")

    def _fill_value(self, key: str) -> bytes:
        value = self.format.metadata.get("fill_value")
        if self.is_dense or value is None:
            raise SourceError(
                f"Chunk {key} is missing from {self.origin}, so its values are lost. "
                "Copy or download the checkpoint again."
            )
        with parsing(f"The fill value of {self.origin}/{self.prefix}"):
            return _element(value, self.format.dtype)

    def _open(self, key: str, box: Box, blob: Blob, has_index: bool) -> Stream:
        form = self.format
        if has_index:
            blob = blob.fetched_if_small()
            inner = _inner_chunk(blob, _shard_index(blob, 1), 0)
            return self.chunk(key, box, inner, has_index=False).open()
        if form.codec == "none":
            return blob.open()
        if form.codec == "zstd":
            return streams.zstd(blob, _zstd_window(form.level))
        if form.codec == "gzip":
            return streams.gzip(blob)
        return streams.computed(partial(_decode_whole, form, blob))


class _Grid(ChunkGrid):
    """An array's chunks, each made when it is asked for, since a list would take a kilobyte for each."""

    def __init__(self, array: Zarr) -> None:
        self._array, self._format = array, array.format
        # By key, for the cells that hold several chunks.
        self._shard_indexes: dict[str, bytes] = {}

    def __len__(self) -> int:
        return math.prod(self._format.grid)

    def __iter__(self) -> Iterator[Chunk]:
        return map(self._chunk_at, self._indices())

    @overload
    def __getitem__(self, position: int) -> Chunk: ...
    @overload
    def __getitem__(self, position: slice) -> list[Chunk]: ...
    def __getitem__(self, position: int | slice) -> Chunk | list[Chunk]:
        if isinstance(position, slice):
            return [self[one] for one in range(len(self))[position]]
        return self._chunk_at(_unravel(range(len(self))[position], self._format.grid))

    def require_whole(self) -> None:
        for index in self._indices():
            self._array.require_data(*self._look_up(index))

    def _indices(self) -> Iterator[Shape]:
        return itertools.product(*map(range, self._format.grid))

    def _chunk_at(self, index: Shape) -> Chunk:
        form = self._format
        key, blob = self._look_up(index)
        box = Box(tuple(map(operator.mul, index, form.chunk)), form.chunk)
        # The index of a cell with one chunk is read only when the chunk is.
        return self._array.chunk(key, box, blob, has_index=form.has_index and form.chunk == form.cell)

    def _look_up(self, index: Shape) -> tuple[str, Blob | None]:
        """The key that holds a chunk, and the chunk's stored bytes."""
        array, form = self._array, self._format
        if form.chunk == form.cell:
            key = array.prefix + form.key(index)
            return key, array.store.get(key)
        per_cell = tuple(map(operator.floordiv, form.cell, form.chunk))
        key = array.prefix + form.key(tuple(map(operator.floordiv, index, per_cell)))
        shard = array.store.get(key)
        if shard is None:
            return key, None
        position = sum(map(operator.mul, map(operator.mod, index, per_cell), c_strides(per_cell)))
        with parsing(f"{key} in {shard.location}"):
            if key not in self._shard_indexes:
                shard.location.refuse_pointer()
                self._shard_indexes[key] = _shard_index(shard, math.prod(per_cell))
            return key, _inner_chunk(shard, self._shard_indexes[key], position)


def _unravel(position: int, grid: Shape) -> Shape:
    index = []
    for count in reversed(grid):
        position, at = divmod(position, count)
        index.append(at)
    return tuple(reversed(index))


def _element(value: Any, dtype: dtypes.DType) -> bytes:
    """The bytes of a number as zarr spells it in JSON: a complex one is a pair, and NaN and infinity are text."""
    if isinstance(value, list):
        value = complex(*map(float, value))
    elif isinstance(value, str):
        value = float(value)
    return np.array(value, dtype).tobytes()


def _zstd_window(level: int) -> int:
    """The most history that zstd's levels ask a decoder to keep."""
    if level <= 3:
        return 2 * _MB
    return 8 * _MB if level <= 19 else 128 * _MB


def _shard_index(shard: Blob, count: int) -> bytes:
    """The offset and the size of each chunk in a shard, packed."""
    size = _PLACE.size * count + 4
    index = shard.part(shard.size - size, size).read()
    if google_crc32c.value(index[:-4]) != int.from_bytes(index[-4:], "little"):
        raise ValueError("the shard's index fails its checksum")
    return index


def _inner_chunk(shard: Blob, index: bytes, position: int) -> Blob | None:
    offset, size = _PLACE.unpack_from(index, position * _PLACE.size)
    return None if offset == _ABSENT else shard.part(offset, size)


def _decode_whole(form: Format, blob: Blob) -> bytes:
    """Has tensorstore read the stored bytes as the only cell of an array in memory."""
    import tensorstore

    require_usable_tensorstore()
    is_3 = form.metadata.get("zarr_format") == 3
    memory = tensorstore.KvStore.open("memory://").result()
    memory[METADATA_KEYS[is_3]] = json.dumps(form.metadata | {"shape": form.cell})
    memory[form.key((0,) * len(form.cell))] = blob.read(limit=blob.size)
    array = tensorstore.open({"driver": "zarr3" if is_3 else "zarr"}, kvstore=memory).result()
    return array.read().result().tobytes()
