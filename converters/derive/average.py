"""The mean of one array over several steps.

Every stored chunk is decoded once, however the steps are cut. Chunks that cannot all be open together are added in
passes, with a partial sum in between. Each element is summed in the order of the steps either way, so the result does
not depend on the passes.
"""

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from converters.core.boxes import Box, Shape
from converters.core.dtypes import DType, Values
from converters.derive.computed import BLOCK_ELEMENTS, blocks_of, computed_array, computed_chunk, working_dtype
from converters.derive.operands import BoxReader, as_read_in
from converters.derive.partial_sums import PartialSums, SumsInFile, SumsInMemory
from converters.sources import Array, Chunk
from converters.support import stopping

_MOST_FILES_IN_A_PASS = 32


@dataclass(frozen=True)
class Room:
    """What one chunk of a mean may take while it is computed."""

    # For the stored chunks of one pass, and as much again for a partial sum. One stored chunk is always let through.
    memory: int
    # Where larger partial sums go. None stands for TMPDIR.
    scratch: Path | None


def mean(arrays: Sequence[Array], room: Room) -> Array:
    """The mean of float arrays of one shape and dtype, which come in training order."""
    last = arrays[-1]
    return computed_array(last, partial(_chunks, arrays, room), last.export_dtype)


class _Term(NamedTuple):
    """One stored chunk of one step. A chunk is made only when it is asked for, since there can be millions."""

    array: Array
    chunks: Sequence[Chunk]
    position: int

    def chunk_in(self, cell: Box) -> Chunk:
        return as_read_in(self.chunks[self.position], cell)


def _chunks(arrays: Sequence[Array], room: Room) -> list[Chunk]:
    """One chunk for each cell of the finest grid that cuts no step's chunks."""
    listed = [(array, array.checked_chunks()) for array in arrays]
    whole = Box.whole(arrays[-1].shape)
    if not whole.size:
        return []
    boxes = {chunk.box for _, chunks in listed for chunk in chunks}
    inside = {box: box.overlap(whole) for box in boxes}
    cuts = [_shared_cuts(inside.values(), dim) for dim in range(len(whole.shape))]
    cell_of = {box: _cell_around(part.start, cuts) for box, part in inside.items() if part.size}

    terms_by_cell = defaultdict(list)
    for array, chunks in listed:
        for position, chunk in enumerate(chunks):
            if chunk.box in cell_of:
                terms_by_cell[cell_of[chunk.box]].append(_Term(array, chunks, position))
    return [_chunk(cell, terms_by_cell[cell], len(arrays), room) for cell in sorted(terms_by_cell)]


def _shared_cuts(boxes: Iterable[Box], dim: int) -> list[int]:
    """The places along a dimension that lie inside no box, with both ends."""
    cuts = []
    reach = 0
    for start, size in sorted({(box.start[dim], box.shape[dim]) for box in boxes if box.size}):
        if start >= reach:
            cuts.append(start)
        reach = max(reach, start + size)
    return [*cuts, reach]


def _cell_around(point: Shape, cuts: Sequence[Sequence[int]]) -> Box:
    start, shape = [], []
    for coordinate, places in zip(point, cuts, strict=True):
        following = bisect_right(places, coordinate)
        start.append(places[following - 1])
        shape.append(places[following] - places[following - 1])
    return Box(tuple(start), tuple(shape))


def _chunk(cell: Box, terms: Sequence[_Term], step_count: int, room: Room) -> Chunk:
    """Takes the way that needs the least memory, and a scratch file only if nothing else fits."""
    dtype = working_dtype(terms[0].array.dtype)
    inputs = [term.chunk_in(cell) for term in terms]
    sum_bytes = cell.size * dtype.itemsize
    passes = _passes(inputs, room)
    fits_one_pass = len(passes) == 1
    is_sum_smaller = sum_bytes < sum(chunk.memory for chunk in inputs[1:])
    is_in_memory = sum_bytes <= room.memory and (is_sum_smaller or not fits_one_pass)
    is_in_file = not (is_in_memory or fits_one_pass)
    if is_in_memory:
        passes = [slice(position, position + 1) for position in range(len(inputs))]

    def begin() -> "_Mean":
        sums = SumsInFile(room.scratch) if is_in_file else SumsInMemory()
        return _Mean(cell, dtype, step_count, [terms[one_pass] for one_pass in passes], sums)

    # A block as it is stored, as it is added, as it is summed, and as it waits for its reader.
    buffers = 4 * min(cell.size, BLOCK_ELEMENTS) * dtype.itemsize
    streams = max(sum(chunk.memory for chunk in inputs[one_pass]) for one_pass in passes)
    files = max(sum(chunk.open_files for chunk in inputs[one_pass]) for one_pass in passes)
    return replace(
        computed_chunk(cell, dtype, begin, inputs),
        origin=inputs[-1].origin,
        memory=buffers + streams + (sum_bytes if is_in_memory else 0),
        open_files=files + (1 if is_in_file else 0),
        scratch_bytes=sum_bytes if is_in_file else 0,
    )


def _passes(chunks: Sequence[Chunk], room: Room) -> list[slice]:
    """Cuts the chunks into runs that can each be open together."""
    starts = [0]
    memory = files = 0
    for position, chunk in enumerate(chunks):
        memory += chunk.memory
        files += chunk.open_files
        if position and (memory > room.memory or files > _MOST_FILES_IN_A_PASS):
            starts.append(position)
            memory, files = chunk.memory, chunk.open_files
    return [slice(start, stop) for start, stop in itertools.pairwise([*starts, len(chunks)])]


class _Pass:
    """Stored chunks that are read side by side."""

    def __init__(self, cell: Box, terms: Sequence[_Term]) -> None:
        chunks = [term.chunk_in(cell) for term in terms]
        self._boxes = [chunk.box for chunk in chunks]
        self._readers = [BoxReader(term.array, cell, [chunk]) for term, chunk in zip(terms, chunks, strict=True)]

    def meets(self, block: Box) -> bool:
        return any(block.overlap(box).size for box in self._boxes)

    def add(self, block: Box, total: Values, factor: float) -> None:
        """Adds what the chunks hold of the next block, times a factor."""
        for box, reader in zip(self._boxes, self._readers, strict=True):
            piece = block.overlap(box)
            if piece.size:
                values = reader.read(piece).astype(total.dtype, copy=False)
                values *= factor
                total[piece.within(block)] += values

    def close(self) -> None:
        for reader in self._readers:
            reader.close()


class _Mean:
    """One cell. All passes but the last run before its first block is given."""

    def __init__(
        self, cell: Box, dtype: DType, step_count: int, passes: Sequence[Sequence[_Term]], sums: PartialSums
    ) -> None:
        self._cell, self._dtype, self._sums = cell, dtype, sums
        # A power of two changes no digit, and keeps the sum of values near the type's limit, as in masks, finite.
        self._factor = 0.5 ** (step_count - 1).bit_length()
        self._divisor = step_count * self._factor
        self._early_passes = iter(passes[:-1])
        self._last_pass = _Pass(cell, passes[-1])

    def fill(self, block: Box, values: Values) -> None:
        for terms in self._early_passes:
            with closing(_Pass(self._cell, terms)) as early_pass:
                self._add_to_sums(early_pass)
        self._sums.load(block, values)
        self._last_pass.add(block, values, self._factor)
        values /= self._divisor

    def close(self) -> None:
        self._last_pass.close()
        self._sums.close()

    def _add_to_sums(self, early_pass: _Pass) -> None:
        for block in filter(early_pass.meets, blocks_of(self._cell)):
            stopping.check()
            total = np.empty(block.shape, self._dtype)
            self._sums.load(block, total)
            early_pass.add(block, total, self._factor)
            self._sums.store(block, total)
