"""Cuts an array into chunks, which are read one by one, and shards, which are the files that hold them.

A host restores only the chunks that its devices' shares touch. So chunks are small, and are cut along every dimension
that a mesh may split. They never span layers, so that one tensor of the model fills a shard by itself.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from converters.core.boxes import Box, Shape, grown, resized
from converters.core.moves import Move
from converters.core.tensors import Fill, Tensor

MOST_CHUNK_BYTES = 1 << 20
MOST_SHARD_BYTES = 16 << 20
# A shorter write costs more than transposing its bytes once more.
_SHORT_RUN_BYTES = 4096


class Shard(NamedTuple):
    # Where it lies in the grid of shards.
    position: Shape
    # The part of the array that it holds.
    box: Box
    # That part as a tensor of its own, under the array's name.
    tensor: Tensor
    # Whether the tensor has the dimensions in reverse order.
    is_transposed: bool = False


@dataclass(frozen=True)
class Grid:
    array: Tensor
    chunk_shape: Shape
    # A whole number of chunks along each dimension.
    shard_shape: Shape

    @classmethod
    def of(cls, array: Tensor) -> "Grid":
        """Follows from the array alone, so that the result is the same with any memory and any workers."""
        one_tensor = _one_tensors_share(array)
        chunk = _halved(one_tensor, _splittable_dims(array), MOST_CHUNK_BYTES // array.dtype.itemsize)
        chunks_to_cover = _divided(one_tensor, chunk)
        most_chunks = MOST_SHARD_BYTES // (math.prod(chunk) * array.dtype.itemsize)
        counts = grown((1,) * len(chunk), chunks_to_cover, reversed(range(len(chunk))), most_chunks)
        return cls(array, chunk, tuple(map(operator.mul, chunk, counts)))

    @property
    def shard_count(self) -> int:
        return math.prod(_divided(self.array.shape, self.shard_shape))

    def shards(self) -> Iterator[Shard]:
        # Turned around, since it is the side that a move reads which can be clipped to a box.
        moves_by_shard = defaultdict(list)
        for move in map(Move.reversed, self.array.moves):
            for index in move.source_box.cells(self.shard_shape):
                moves_by_shard[index].append(move)
        for box in Box.whole(self.array.shape).cut(self.shard_shape):
            index = tuple(map(operator.floordiv, box.start, self.shard_shape))
            parts = [part.reversed() for move in moves_by_shard[index] for part in move.reading(box)]
            moves = tuple(part._replace(target=_from_corner(box, part.target)) for part in parts)
            tensor = Tensor(self.array.name, box.shape, self.array.dtype, moves, tuple(self._fills_in(box)))
            yield _in_long_runs(Shard(index, box, tensor))

    def _fills_in(self, box: Box) -> Iterator[Fill]:
        for fill in self.array.fills:
            inside = fill.box.overlap(box)
            if inside.size:
                yield Fill(Box(_from_corner(box, inside.start), inside.shape), fill.value)


def _in_long_runs(shard: Shard) -> Shard:
    """Transposes a shard in whose rows several tensors take short turns, as Qwen3.5's q, k, v and z do."""
    writes = _write_count(shard.tensor)
    if shard.tensor.fills or writes * _SHORT_RUN_BYTES <= shard.tensor.nbytes:
        return shard
    transposed = _transposed(shard.tensor)
    return shard._replace(tensor=transposed, is_transposed=True) if _write_count(transposed) < writes else shard


def _write_count(tensor: Tensor) -> int:
    return sum(move.size // move.run_length(tensor.shape) for move in tensor.moves)


def _transposed(tensor: Tensor) -> Tensor:
    last = len(tensor.shape) - 1
    moves = []
    for move in tensor.moves:
        axes = tuple(axis._replace(target_dim=last - axis.target_dim) for axis in move.axes)
        moves.append(move._replace(target=move.target[::-1], axes=axes))
    return replace(tensor, shape=tensor.shape[::-1], moves=tuple(moves))


def _one_tensors_share(array: Tensor) -> Shape:
    """The array's shape, with 1 where it stacks tensors, as it does layers and experts."""
    looped_dims = {axis.target_dim for move in array.moves for axis in move.axes}
    return tuple(size if dim in looped_dims else 1 for dim, size in enumerate(array.shape))


def _splittable_dims(array: Tensor) -> list[int]:
    """The dimensions that hold an outermost axis of the model's tensors: heads, but not the elements of a head."""
    dims = set()
    for move in array.moves:
        innermost_first = sorted(move.axes, key=lambda axis: axis.source_step)
        outermost = {axis.source_dim: axis for axis in innermost_first}
        dims |= {axis.target_dim for axis in outermost.values()}
    return sorted(dims)


def _halved(shape: Shape, splittable_dims: list[int], most_elements: int) -> Shape:
    """Halves the splittable dimensions in turn until the shape is small enough, and others only if it must."""
    turns = itertools.count()
    last_turn = [-1] * len(shape)
    while math.prod(shape) > most_elements:
        long_dims = [dim for dim, size in enumerate(shape) if size > 1]
        candidates = [dim for dim in long_dims if dim in splittable_dims] or long_dims
        # The halves of an even size end where the devices' shares do.
        even_dims = [dim for dim in candidates if shape[dim] % 2 == 0]
        dim = min(even_dims or candidates, key=last_turn.__getitem__)
        last_turn[dim] = next(turns)
        shape = resized(shape, dim, math.ceil(shape[dim] / 2))
    return shape


def _divided(shape: Shape, cell: Shape) -> Shape:
    """How many cells it takes to cover a shape, along each dimension."""
    return tuple(math.ceil(size / step) for size, step in zip(shape, cell, strict=True))


def _from_corner(box: Box, index: Shape) -> Shape:
    return tuple(map(operator.sub, index, box.start))
