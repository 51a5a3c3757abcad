"""The format before bundles: the values themselves lie in one or more tables."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Shape, tile_exactly
from converters.core.dtypes import DType, Values
from converters.sources import streams
from converters.sources.base import Array, Checkpoint, Chunk, by_name, digest
from converters.sources.tensorflow import names, proto, table
from converters.sources.tensorflow.proto import Message
from converters.storage import Blob, Location
from converters.support.untrusted import parsing

# TensorProto's packed fields: those that hold plain little-endian values, and those that hold varints.
_PLAIN_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_VARINT_FIELDS = {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_SMALL_INTEGER_FIELD = 7
# A protocol buffer is at most 2 GiB.
_BLOCK_BYTES = 2**31


def read_tables(files: Sequence[Location]) -> Checkpoint:
    kinds: dict[str, tuple[Shape, DType]] = {}
    chunks: dict[str, list[Chunk]] = defaultdict(list)
    for file in files:
        with parsing(file):
            blocks = table.blocks(file)
            _, listing = next(table.entries(blocks[0][1], _BLOCK_BYTES))
            for tensor in Message(listing).message(1).messages(1):
                name, shape, dtype = tensor.text(1), proto.shape(tensor.message(2)), proto.dtype(tensor.number(3))
                if dtype is None:
                    continue
                if kinds.setdefault(name, (shape, dtype)) != (shape, dtype):
                    raise ValueError(f"the files disagree about {name}")
                for part in tensor.messages(4):
                    key, box = proto.slice_key(bytes(tensor.data(1)), part), proto.box(part, shape)
                    _, block = blocks[bisect.bisect_left(blocks, key, key=lambda block: block[0])]
                    opener = partial(streams.computed, partial(_values, block, key, dtype))
                    # A block is checked and decoded whole; varints take several 64-bit temporaries each.
                    per_element = 2 * dtype.itemsize if dtypes.name(dtype) in _PLAIN_FIELDS else 48
                    chunks[name].append(Chunk(box, opener, file, 2 * block.size + per_element * box.size))
    with parsing(files[0]):
        arrays = by_name(
            Array(name, shape, dtype, partial(_covering, name, chunks[name], shape, files[0]))
            for name, (shape, dtype) in kinds.items()
        )

    def fingerprint() -> str:
        return digest([file.file() for file in files])

    return Checkpoint(names.with_model_paths(arrays, None)[0], fingerprint, files[0].parent)


def _covering(name: str, chunks: list[Chunk], shape: Shape, file: Location) -> list[Chunk]:
    with parsing(file):
        if not tile_exactly((chunk.box for chunk in chunks), shape):
            raise ValueError(f"the slices of {name} do not cover it exactly once")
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
