"""Arrays in zarr 2 and zarr 3."""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import google_crc32c
import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, Shape
from converters.errors import SourceError
from converters.sources import streams
from converters.sources.base import Chunk, check_shape
from converters.sources.orbax.stores import Store
from converters.storage import Blob, Stream
from converters.support import limits
from converters.support.untrusted import json_object, parsing

METADATA_KEYS = (".zarray", "zarr.json")
_ABSENT = 2**64 - 1
_MB = 1 << 20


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

    def key(self, index: Shape) -> str:
        return self.separator.join((*self.key_prefix, *map(str, index))) or "0"


# Models repeat a few shapes thousands of times.
@lru_cache(maxsize=1024)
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


@dataclass(frozen=True, slots=True)
class Zarr:
    store: Store
    # The keys' common start: the array's name and a slash.
    prefix: str
    format: Format
    # Whether the writer stored every chunk, also those that hold only the fill value.
    is_dense: bool
    # Where it lies, for messages.
    origin: object

    def chunks(self) -> list[Chunk]:
        form = self.format
        counts = (-(-size // cell) for size, cell in zip(form.shape, form.cell, strict=True))
        chunks: list[Chunk] = []
        for index in itertools.product(*map(range, counts)):
            box = Box(tuple(at * size for at, size in zip(index, form.cell, strict=True)), form.cell)
            key = self.prefix + form.key(index)
            blob = self.store.get(key)
            if blob is not None and form.chunk != form.cell:
                chunks += self._inner_chunks(key, box, blob)
            else:
                chunks.append(self._chunk(key, box, blob, form.has_index))
        return chunks

    def _inner_chunks(self, key: str, cell: Box, blob: Blob) -> Iterator[Chunk]:
        boxes = list(cell.cut(self.format.chunk))
        blob.location.refuse_pointer()
        with parsing(f"{key} in {blob.location}"):
            parts = _shard_index(blob, len(boxes))
        for box, part in zip(boxes, parts, strict=True):
            if box.overlap(Box.whole(self.format.shape)).size:
                yield self._chunk(key, box, part, has_index=False)

    def _chunk(self, key: str, box: Box, blob: Blob | None, has_index: bool) -> Chunk:
        form = self.format
        if blob is None:
            return Chunk(box, partial(streams.repeated, self._fill_value(key), box.size), self.origin, implied=True)
        # Of a compressed chunk, the size shows only whether anything is there.
        least_size = box.size * form.dtype.itemsize if form.codec == "none" else 1
        if blob.size < least_size:
            blob.location.refuse_pointer()
            raise SourceError(f"Chunk {key} in {blob.location} is cut short. Copy or download the checkpoint again.")
        memory = {"none": 0, "gzip": _MB, "zstd": _MB + _zstd_window(form.level)}.get(form.codec)
        if memory is None:
            memory = 3 * blob.size + 4 * box.size * form.dtype.itemsize
        opener = partial(self._open, key, box, blob, has_index)
        return Chunk(box, opener, blob.location, memory + blob.stream_memory)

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
            (inner,) = _shard_index(blob, 1)
            return self._chunk(key, box, inner, has_index=False).open()
        if form.codec == "none":
            return blob.open()
        if form.codec == "zstd":
            return streams.zstd(blob, _zstd_window(form.level))
        if form.codec == "gzip":
            return streams.gzip(blob)
        return streams.computed(partial(_decode_whole, form, blob))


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


def _shard_index(shard: Blob, count: int) -> list[Blob | None]:
    size = 16 * count + 4
    index = shard.part(shard.size - size, size).read()
    if google_crc32c.value(index[:-4]) != int.from_bytes(index[-4:], "little"):
        raise ValueError("the shard's index fails its checksum")
    places = struct.iter_unpack("<QQ", index[:-4])
    return [None if offset == _ABSENT else shard.part(offset, length) for offset, length in places]


def _decode_whole(form: Format, blob: Blob) -> bytes:
    """Has tensorstore read the stored bytes as the only cell of an array in memory."""
    import tensorstore

    is_3 = form.metadata.get("zarr_format") == 3
    memory = tensorstore.KvStore.open("memory://").result()
    memory[METADATA_KEYS[is_3]] = json.dumps(form.metadata | {"shape": form.cell})
    memory[form.key((0,) * len(form.cell))] = blob.read(limit=blob.size)
    array = tensorstore.open({"driver": "zarr3" if is_3 else "zarr"}, kvstore=memory).result()
    return array.read().result().tobytes()
