"""The format before bundles: the values themselves lie in one or more tables."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, Shape, tile_exactly
from converters.core.dtypes import DType, Values
from converters.sources import streams
from converters.sources.base import Array, Checkpoint, Chunk, by_name, check_name, check_shape, digest
from converters.sources.tensorflow import names, proto, table
from converters.storage import Blob, Location
from converters.support.protobuf import Message
from converters.support.untrusted import malformed, parsing

# Field numbers in SavedTensorSlices, its listing, and one tensor there.
_LISTING, _TENSORS = 1, 1
_NAME, _SHAPE, _DTYPE, _SLICES = range(1, 5)
# TensorProto's packed fields: those that hold plain little-endian values, and those that hold varints.
_PLAIN_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_VARINT_FIELDS = {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_SMALL_INTEGER_FIELD = 7
# A protocol buffer is at most 2 GiB.
_BLOCK_BYTES = 2**31


class _Tensor(NamedTuple):
    """A tensor as one file lists it, with the slices of it that this file holds."""

    name: str
    shape: Shape
    dtype: DType
    # For each slice, the key that its values are stored under, and its box.
    slices: list[tuple[bytes, Box]]


def read_tables(files: Sequence[Location]) -> Checkpoint:
    tensors: dict[str, _Tensor] = {}
    chunks: dict[str, list[Chunk]] = defaultdict(list)
    for file in files:
        with parsing(file):
            blocks = table.blocks(file)
            listed = list(_decode_listing(blocks[0][1]))
        for tensor in listed:
            first = tensors.setdefault(tensor.name, tensor)
            if (first.shape, first.dtype) != (tensor.shape, tensor.dtype):
                raise malformed(file, f"the files disagree about {tensor.name}")
            chunks[tensor.name] += [_chunk(file, blocks, key, box, tensor.dtype) for key, box in tensor.slices]

    arrays = by_name(
        Array(name, tensor.shape, tensor.dtype, partial(_covering, tensor, chunks[name], files[0]))
        for name, tensor in tensors.items()
    )
    return Checkpoint(names.from_keys(arrays), lambda: digest([file.file() for file in files]), files[0].parent)


def _decode_listing(first_block: Blob) -> Iterator[_Tensor]:
    """The tensors that hold numbers. A file's first entry lists them."""
    first_entry = next(table.entries(first_block, _BLOCK_BYTES), None)
    if first_entry is None:
        raise ValueError("it lists no tensors")
    for tensor in Message(first_entry[1]).message(_LISTING).messages(_TENSORS):
        name = tensor.text(_NAME)
        shape = proto.shape(tensor.message(_SHAPE))
        dtype = proto.dtype(tensor.number(_DTYPE))
        if dtype is None:
            continue
        check_name(name)
        check_shape(shape, dtype)
        raw_name = bytes(tensor.data(_NAME))
        slices = [(proto.slice_key(raw_name, part), proto.box(part, shape)) for part in tensor.messages(_SLICES)]
        yield _Tensor(name, shape, dtype, slices)


def _chunk(file: Location, blocks: list[tuple[bytes, Blob]], key: bytes, box: Box, dtype: DType) -> Chunk:
    position = bisect.bisect_left(blocks, key, key=lambda block: block[0])
    if position == len(blocks):
        raise malformed(file, "a slice that it lists is in none of its blocks")
    _, block = blocks[position]
    # A block is checked and decoded whole; varints take several 64-bit temporaries each.
    per_element = 2 * dtype.itemsize if dtypes.name(dtype) in _PLAIN_FIELDS else 48
    memory = 2 * block.size + per_element * box.size
    return Chunk(
        box, partial(streams.computed, partial(_values, block, key, dtype)), file, memory, stored_bytes=block.size
    )


def _covering(tensor: _Tensor, chunks: list[Chunk], file: Location) -> list[Chunk]:
    if not tile_exactly((chunk.box for chunk in chunks), tensor.shape):
        raise malformed(file, f"the slices of {tensor.name} do not cover it exactly once")
    return chunks


def _values(block: Blob, key: bytes, dtype: DType) -> bytes:
    tensor = Message(dict(table.entries(block, _BLOCK_BYTES))[key]).message(2).message(3)
    name = dtypes.name(dtype)
    if name in _PLAIN_FIELDS:
        return bytes(tensor.data(_PLAIN_FIELDS[name]))
    numbers = _varints(tensor.data(_VARINT_FIELDS.get(name, _SMALL_INTEGER_FIELD)))
    return numbers.astype(f"<u{dtype.itemsize}").tobytes()


def _varints(packed: memoryview) -> Values:
    data = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    numbers = np.zeros(len(ends), np.uint64)
    # From each number's last byte, the most significant, back to its first.
    for back in range(min(10, lengths.max(initial=0))):
        more = lengths > back
        numbers[more] = numbers[more] << np.uint64(7) | data[ends[more] - back] & np.uint8(0x7F)
    return numbers
