"""Reads arrays as one where their elements alternate in a tensor, as the columns of gate and up may.

Each of them alone would be written an element at a time. Side by side along a new last dimension, they share their
tiles, and those land in long runs like any other array's.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from converters.core.boxes import Box
from converters.core.dtypes import DType
from converters.core.moves import Axis, Move, shift
from converters.core.tensors import Tensor
from converters.derive.computed import computed_chunk, working_dtype
from converters.derive.operands import Operand
from converters.sources import Array, Chunk
from converters.sources.base import Shared
from converters.support import limits
from converters.support.text import some_names

# A shorter write costs more than the two strided copies that weaving adds.
_SHORT_RUN_BYTES = 1024


class Woven(NamedTuple):
    tensors: Sequence[Tensor]
    # A woven array stands under the name of its first strand.
    arrays: Mapping[str, Array]


class _Weave(NamedTuple):
    """Moves from different arrays, its strands, that differ only in an even step along one dimension of a tensor."""

    moves: Sequence[Move]
    # The loop that goes from strand to strand.
    across: Axis

    @property
    def strands(self) -> tuple[str, ...]:
        return tuple(move.array for move in self.moves)

    def as_one_move(self) -> Move:
        first = self.moves[0]
        return first._replace(source=(*first.source, 0), axes=(*first.axes, self.across))


def woven(tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> Woven:
    """The same tensors, with moves that read woven arrays wherever that spares short writes."""
    weaves_by_tensor: dict[int, list[_Weave]] = defaultdict(list)
    # From an array to all that are woven with it. It is decoded once, so it is in one such set at most.
    strands_with: dict[str, tuple[str, ...]] = {}
    for index, tensor in enumerate(tensors):
        for weave in _weaves_in(tensor, arrays):
            strands = weave.strands
            if all(strands_with.get(name, strands) == strands for name in strands):
                strands_with.update(dict.fromkeys(strands, strands))
                weaves_by_tensor[index].append(weave)
    if not strands_with:
        return Woven(tensors, arrays)

    rewritten = [_rewritten(tensor, weaves_by_tensor[index], strands_with) for index, tensor in enumerate(tensors)]
    by_first_strand = {strands[0]: strands for strands in strands_with.values()}
    joined = {first: _side_by_side([arrays[name] for name in strands]) for first, strands in by_first_strand.items()}
    return Woven(rewritten, {**arrays, **joined})


def _weaves_in(tensor: Tensor, arrays: Mapping[str, Array]) -> Iterator[_Weave]:
    if len(tensor.moves) < 2 or tensor.encoded or not _has_short_runs(tensor.moves[0], tensor):
        return
    alike: dict[object, list[Move]] = defaultdict(list)
    for move in tensor.moves:
        alike[arrays[move.array].shape, move.source, move.axes, move.arithmetic].append(move)
    for moves in alike.values():
        weave = _weave_of(sorted(moves, key=lambda move: move.target))
        if weave and weave.as_one_move().run_length(tensor.shape) > moves[0].run_length(tensor.shape):
            yield weave


def _has_short_runs(move: Move, tensor: Tensor) -> bool:
    length = move.run_length(tensor.shape)
    return length < move.size and length * tensor.dtype.itemsize < _SHORT_RUN_BYTES


def _weave_of(moves: Sequence[Move]) -> _Weave | None:
    """The weave of moves that are alike but for their arrays and their targets, which must be evenly spaced."""
    first = moves[0]
    are_distinct = len({move.array for move in moves}) == len({move.target for move in moves}) == len(moves)
    if len(moves) < 2 or not are_distinct or len(first.source) == limits.RANK:
        return None
    dim = next(dim for dim, start in enumerate(first.target) if start != moves[1].target[dim])
    step = moves[1].target[dim] - first.target[dim]
    if any(move.target != shift(first.target, dim, turn * step) for turn, move in enumerate(moves)):
        return None
    return _Weave(moves, Axis(len(moves), len(first.source), 1, dim, step))


def _rewritten(tensor: Tensor, weaves: Sequence[_Weave], strands_with: Mapping[str, tuple[str, ...]]) -> Tensor:
    """Each weave becomes one move. Any other move from a strand reads its own part of the woven array."""
    moves = [weave.as_one_move() for weave in weaves]
    replaced = {move for weave in weaves for move in weave.moves}
    for move in tensor.moves:
        if move.array not in strands_with:
            moves.append(move)
        elif move not in replaced:
            strands = strands_with[move.array]
            moves.append(move._replace(array=strands[0], source=(*move.source, strands.index(move.array))))
    return replace(tensor, moves=tuple(moves))


def _side_by_side(strands: Sequence[Array]) -> Array:
    """An array whose last dimension counts the strands. Its chunks are theirs, in C order."""
    # Strands differ in dtype if only some are computed, as when LoRA tuned the gate alone.
    widest = max(strands, key=lambda strand: (strand.dtype.itemsize, strand.is_computed))
    is_uniform = all(strand.dtype == widest.dtype for strand in strands)
    dtype = widest.dtype if is_uniform else working_dtype(widest.dtype)

    def chunks() -> Sequence[Chunk]:
        placed = [
            replace(chunk, box=Box((*chunk.box.start, position), (*chunk.box.shape, 1)))
            for position, strand in enumerate(strands)
            for chunk in _chunks_as(strand, dtype)
        ]
        return sorted(placed, key=lambda chunk: chunk.box.start)

    name = some_names([strand.name for strand in strands], 2)[: limits.NAME_LENGTH]
    shared_bytes = sum(strand.shared.nbytes for strand in strands if strand.shared)
    shared = Shared(name, shared_bytes) if shared_bytes else None
    return replace(widest, name=name, shape=(*widest.shape, len(strands)), dtype=dtype, chunks=chunks, shared=shared)


def _chunks_as(array: Array, dtype: DType) -> Sequence[Chunk]:
    """An array's chunks, widened to a dtype that holds each of their values exactly."""
    if array.dtype == dtype:
        return array.chunks()
    operand = Operand(array)
    return [
        computed_chunk(box, dtype, partial(operand.open, box), operand.chunks_in(box))
        for box in operand.boxes
        if box.size
    ]
