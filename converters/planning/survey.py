"""Checks, from the storage's listing alone, that every chunk which a plan needs is there."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from converters.core.boxes import Box, Shape
from converters.core.moves import Move
from converters.engine.budget import Reading
from converters.errors import SourceError
from converters.planning.planner import Planned
from converters.sources import Array, Chunk
from converters.support.text import counted, some_names
from converters.weights.selection import damaged


class ChunkListing(NamedTuple):
    # From an array's name to what is lost or short.
    problems: dict[str, str]
    # Of any chunks that will be read as zeros.
    notices: list[str]
    reading: Reading
    # The stored size of the chunks that are read.
    bytes_to_read: int
    # What computing each array puts in scratch files, for those that need any.
    scratch_sizes: list[int]


@dataclass(frozen=True)
class Survey:
    # With the listing's notices added to its plan.
    planned: Planned
    reading: Reading
    # The stored, compressed size of the chunks that the plan reads.
    bytes_to_read: int
    # What computing each array puts in scratch files, for those that need any.
    scratch_sizes: Sequence[int]


def survey(planned: Planned) -> Survey:
    """Raises SourceError with every problem, and the arrays that each one affects."""
    plan = planned.plan
    # Ranks share out what the unsplit model reads, in many more moves.
    moves_by_array = defaultdict(list)
    for derivation in plan.derivations:
        for tensor in derivation.tensors:
            for move in tensor.moves:
                moves_by_array[move.array].append(move)
    arrays = [planned.checkpoint.arrays[name] for name in plan.source_arrays]
    listing = list_chunks(arrays, moves_by_array)
    if listing.problems:
        raise _damaged(listing.problems)
    plan = replace(plan, notices=(*plan.notices, *listing.notices))
    planned = replace(planned, plan=plan)
    return Survey(planned, listing.reading, listing.bytes_to_read, listing.scratch_sizes)


def list_chunks(arrays: Iterable[Array], moves_by_array: Mapping[str, Sequence[Move]] | None = None) -> ChunkListing:
    """An array for which no moves are given counts as read whole."""
    moves_by_array = moves_by_array or {}
    problems: dict[str, str] = {}
    absent_chunks = Counter[str]()
    scratch_sizes = Counter[str]()
    largest_stream = largest_shared = bytes_to_read = 0
    for array in arrays:
        try:
            chunks = array.checked_chunks()
        except SourceError as error:
            problems[array.name] = str(error)
            continue
        if array.shared:
            largest_shared = max(largest_shared, array.shared.nbytes)
        moves = moves_by_array.get(array.name) if len(chunks) > 1 else None
        unread = _unread_ranges(array.shape, moves) if moves else []
        for chunk in chunks:
            largest_stream = max(largest_stream, chunk.memory)
            if chunk.scratch_bytes:
                scratch_sizes[array.name] += chunk.scratch_bytes
            if chunk.implied:
                absent_chunks[array.name] += 1
            elif not (unread and any(gap.holds(chunk.box) for gap in unread)):
                bytes_to_read += _stored_bytes(chunk, array)
    notices = [_read_as_zeros(absent_chunks)] if absent_chunks else []
    reading = Reading(largest_stream, largest_shared)
    return ChunkListing(problems, notices, reading, bytes_to_read, list(scratch_sizes.values()))


class _Gap(NamedTuple):
    """A range along one dimension of an array that nothing reads, such as a vocabulary's padding."""

    dim: int
    start: int
    stop: float

    def holds(self, box: Box) -> bool:
        start = box.start[self.dim]
        return self.start <= start and start + box.shape[self.dim] <= self.stop


def _unread_ranges(shape: Shape, moves: Sequence[Move]) -> list[_Gap]:
    boxes = [move.source_box for move in moves]
    gaps = []
    for dim, size in enumerate(shape):
        read_up_to = 0
        for start, length in sorted({(box.start[dim], box.shape[dim]) for box in boxes}):
            if start > read_up_to:
                gaps.append(_Gap(dim, read_up_to, start))
            read_up_to = max(read_up_to, start + length)
        if read_up_to < size:
            # The last chunk may reach past the array's edge.
            gaps.append(_Gap(dim, read_up_to, math.inf))
    return gaps


def _stored_bytes(chunk: Chunk, array: Array) -> int:
    return chunk.box.size * array.dtype.itemsize if chunk.stored_bytes is None else chunk.stored_bytes


def _damaged(problems: Mapping[str, str]) -> SourceError:
    """Says each problem once, since one lost file can affect many arrays."""
    names_by_problem = defaultdict(list)
    for name, problem in problems.items():
        names_by_problem[problem].append(name)
    return damaged([f"{problem} (Needed for {some_names(names, 2)}.)" for problem, names in names_by_problem.items()])


def _read_as_zeros(absent_chunks: Mapping[str, int]) -> str:
    chunks = counted(sum(absent_chunks.values()), "chunk")
    return (
        f"Read as zeros: {chunks} absent from {some_names(absent_chunks, 4)}. "
        "This format does not store all-zero chunks, so a lost one cannot be told from those."
    )
