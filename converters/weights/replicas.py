"""Drops the leading axis along which pmap repeats a model for each device.

An ensemble from vmap has the same shapes, down to its step counter. So the axis goes only if its rows are equal: small
weights are compared while planning, and every weight again as it is read.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box
from converters.errors import SourceError
from converters.sources import Array, Chunk
from converters.sources.base import ChunkReader
from converters.sources.conventions import is_optimizer_name
from converters.sources.streams import READ_SIZE
from converters.storage.base import Pieces, Stream
from converters.weights.roles import Roles
from converters.weights.statistics import STATISTICS
from converters.weights.subtrees import names_a_counter, stored_path, without_box

# How much of the weights a plan may read, and the most that decoding one of their chunks may hold.
_BYTES_COMPARED = 32 << 20


class _UnequalRows(SourceError):
    """What was taken for replicas are separate models."""


@dataclass(frozen=True)
class Replicas:
    count: int
    # The stored names of the arrays whose rows must be equal. Each device has random keys and statistics of its own.
    equal: frozenset[str] = frozenset()

    def first(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The arrays of the first device, under their stored names. Those without the axis stay as they are."""
        return {
            name: _first_row(array, name in self.equal) if array.shape[:1] == (self.count,) else array
            for name, array in arrays.items()
        }

    def first_with_unequal_rows(self, arrays: Mapping[str, Array]) -> str | None:
        """The name of a weight that shows the rows to be separate models. Only the smallest are read."""
        if self.count == 1:
            return None
        bytes_read = 0
        for array in sorted((arrays[name] for name in self.equal), key=lambda array: (array.nbytes, array.name)):
            bytes_read += array.nbytes
            if bytes_read > _BYTES_COMPARED:
                break
            if _has_unequal_rows(array):
                return array.name
        return None


def possible_count(arrays: Iterable[Array]) -> int | None:
    """The number of replicas, if a step counter has an entry for each or every array was saved with a row on each."""
    with_axes = [array for array in arrays if array.shape]
    counts = {array.shape[0] for array in with_axes if len(array.shape) == 1 and _is_step_counter(array)}
    if len(counts) > 1:
        counts.discard(1)  # A counter that was not replicated may be kept as a list of one.
    if not counts and all(map(_has_a_row_on_each_device, with_axes)):
        counts = {array.shape[0] for array in with_axes}
    return counts.pop() if len(counts) == 1 else None


def _is_step_counter(array: Array) -> bool:
    if not dtypes.is_integer(array.dtype):
        return False
    path = stored_path(array)
    is_in_optimizer = any(key.isdecimal() or is_optimizer_name(key) for key in path)
    if without_box(path)[-1:] == ("count",) and not is_in_optimizer:
        return False  # A codebook counts the uses of each row.
    # NNX counts the draws of each scanned layer.
    return names_a_counter(path) and not any(key.endswith("rngs") for key in path)


def _has_a_row_on_each_device(array: Array) -> bool:
    mesh, spec = (array.sharding or {}).get("mesh"), (array.sharding or {}).get("partition_spec")
    if not mesh or not spec or len(mesh) > 1:
        return False
    [(axis, devices)] = mesh.items()
    # On one device any sharding gives a row to each, so only the name that JAX gives pmap's axis counts.
    is_telling = devices > 1 or axis == "_device_put_sharded"
    return is_telling and devices == array.shape[0] and spec[0] in (axis, [axis])


def of_weights(count: int, roles: Roles, stored: Mapping[str, Array]) -> Replicas | None:
    """The replicas, if every weight has an axis for them. `roles` are those of the first replica's arrays."""
    has_axis = {array.name: stored[array.name].shape[:1] == (count,) for _, array in roles.weights}
    if not all(has_axis[array.name] or not array.shape for _, array in roles.weights):
        return None
    if not any(array.shape for _, array in roles.weights):
        return None  # These may be plain vectors.
    learned = [array for path, array in roles.weights if not _may_differ(path[-1], array)]
    learned += [roles.averages[array.name] for array in learned if array.name in roles.averages]
    equal = frozenset(array.name for array in learned if stored[array.name].shape[:1] == (count,))
    return Replicas(count, equal) if equal else None


def _may_differ(key: str, array: Array) -> bool:
    return key in STATISTICS or "batch_stats" in stored_path(array) or dtypes.name(array.dtype) == "uint32"


def _has_unequal_rows(array: Array) -> bool:
    first = _first_row(array, must_be_equal=True)
    try:
        if all(chunk.memory <= _BYTES_COMPARED for chunk in first.chunks()):
            first.read()
    except _UnequalRows:
        return True
    except SourceError:
        pass  # Damage is reported with all other damage, unless the array is left out.
    return False


def _first_row(array: Array, must_be_equal: bool) -> Array:
    chunks = partial(_chunks_of_first_row, array, must_be_equal)
    return replace(array, shape=array.shape[1:], chunks=chunks, sharding=None)


def _chunks_of_first_row(array: Array, must_be_equal: bool) -> list[Chunk]:
    # From a part of a row to the chunks that hold that part of some rows.
    columns: dict[Box, list[Chunk]] = defaultdict(list)
    for chunk in sorted(array.checked_chunks(), key=lambda chunk: chunk.box.start):
        columns[Box(chunk.box.start[1:], chunk.box.shape[1:])].append(chunk)
    chunks = []
    for box, column in columns.items():
        top = column[0]
        if top.box.start[0] > 0:
            continue
        read = column if must_be_equal else [top]
        stored_bytes = sum(chunk.stored_bytes or chunk.box.size * array.dtype.itemsize for chunk in read)
        memory = max(chunk.memory for chunk in read) + 2 * READ_SIZE
        opened = partial(_open, array, read, must_be_equal)
        chunks.append(replace(top, box=box, open=opened, memory=memory, stored_bytes=stored_bytes))
    return chunks


def _open(array: Array, column: Sequence[Chunk], must_be_equal: bool) -> Stream:
    return Pieces(_pieces_of_first_row(array, column, must_be_equal))


def _pieces_of_first_row(array: Array, column: Sequence[Chunk], must_be_equal: bool) -> Generator[bytes, None, None]:
    """Reads on after the first row, to compare the others and since a chunk's checksum is checked at its end."""
    checksums = set()
    for chunk in column:
        with closing(ChunkReader(array, chunk)) as reader:
            for row in range(chunk.box.start[0], chunk.box.start[0] + chunk.box.shape[0]):
                checksum = 0
                for piece in _pieces(reader, math.prod(chunk.box.shape[1:]) * array.dtype.itemsize):
                    checksum = zlib.crc32(piece, checksum)
                    if row == 0:
                        yield piece
                if row < array.shape[0]:
                    checksums.add(checksum)
            reader.finish()
    if must_be_equal and len(checksums) > 1:
        raise _UnequalRows(
            f"The rows of {array.name} differ, though smaller weights have one equal row for each device. Save one "
            "model alone, as flax.jax_utils.unreplicate gives it, or export every row with --mapping raw.",
            is_permanent=True,
        )


def _pieces(reader: ChunkReader, size: int) -> Iterator[bytes]:
    """The next bytes of a chunk."""
    for start in range(0, size, READ_SIZE):
        piece = np.empty(min(READ_SIZE, size - start), np.uint8)
        reader.fill(piece)
        yield piece.tobytes()
