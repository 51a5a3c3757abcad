"""Chooses, from metadata alone, the sizes of an array's tiles and whether it passes through scratch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from converters.core.boxes import Box, Shape, resized
from converters.engine.budget import Budget
from converters.engine.deliveries import Deliveries
from converters.engine.groups import Grouping

# A write of this size costs little more per byte than a larger one.
_LONG_RUN = 1 << 18
# Neighbouring elements that make whole cache lines, and a loop that is worth starting.
_SHORTEST_ROW = 64
# Shares of the memory for tiles. One section is read while another is written, and many bands fill at once.
_SECTION_SHARE, _AMPLE_TILE_SHARE = 1 / 2, 1 / 8
# Scratch triples an array's traffic on the disk, so it is chosen for speed only if this many times more chunks decode.
_WORTH_SCRATCH = 8


class Cutting(NamedTuple):
    """How chunks are decoded into tiles. Each tile is a run, in C order, of one group."""

    # None if each chunk is a group.
    group_shape: Shape | None
    tile_elements: int


class Route(NamedTuple):
    """Decoded tiles go to the output. With `section_shape` they go to scratch, and come back as sections."""

    grouping: Grouping
    cutting: Cutting
    section_shape: Shape | None = None

    def sections(self, deliveries: Deliveries) -> Iterator[Box]:
        """The boxes that pass through scratch."""
        if self.section_shape is None:
            return iter(())
        return filter(deliveries.need, deliveries.whole.cut(self.section_shape))


def fits_whole(deliveries: Deliveries, budget: Budget) -> bool:
    """Such an array never passes through scratch, however it is chunked."""
    return deliveries.nbytes(deliveries.whole) <= budget.tiles


def choose_route(deliveries: Deliveries, budget: Budget) -> Route:
    """Straight to the output, if a tile that lands in long runs fits in memory. Otherwise through scratch."""
    grouping = Grouping(deliveries.array)
    itemsize = deliveries.dtype.itemsize
    # Writes of a whole block take the least Python, so they are preferred where they leave memory for other tiles.
    ample = _cutting(deliveries, grouping, budget, deliveries.in_long_runs(budget.block), budget.block)
    if ample and ample.tile_elements * itemsize <= budget.tiles * _AMPLE_TILE_SHARE:
        return Route(grouping, ample)
    long_run = deliveries.in_long_runs(min(_LONG_RUN, budget.block))
    straight = _cutting(deliveries, grouping, budget, long_run, budget.block)
    if straight and not _starves_workers(straight, deliveries, grouping, budget):
        return Route(grouping, straight)

    section_shape = deliveries.in_long_runs(int(budget.assured_tiles * _SECTION_SHARE))
    band_bytes = _band_bytes(deliveries, section_shape, budget)
    row = resized((1,) * len(section_shape), len(section_shape) - 1, _SHORTEST_ROW)
    in_rows = _cutting(deliveries, grouping, budget, row, band_bytes)
    chunk_by_chunk = Cutting(None, max(1, band_bytes // itemsize))
    return Route(grouping, in_rows or chunk_by_chunk, section_shape)


def _starves_workers(cutting: Cutting, deliveries: Deliveries, grouping: Grouping, budget: Budget) -> bool:
    """Whether tiles are so large that far fewer chunks can be decoded at once than on the way to scratch."""
    if fits_whole(deliveries, budget):
        return False
    assert cutting.group_shape is not None
    tiles_at_once = budget.tiles // (cutting.tile_elements * deliveries.dtype.itemsize)
    decoding = tiles_at_once * grouping.chunks_in(cutting.group_shape)
    return decoding * _WORTH_SCRATCH <= min(budget.workers, len(grouping.chunks))


def _band_bytes(deliveries: Deliveries, section_shape: Shape, budget: Budget) -> int:
    """The size of the tiles that go to scratch. At worst each has a piece for every section, and these must be long."""
    section_count = deliveries.whole.size / math.prod(section_shape)
    wanted = max(budget.block, section_count * _LONG_RUN)
    return int(min(wanted, budget.assured_tiles * _AMPLE_TILE_SHARE))


def _cutting(
    deliveries: Deliveries, grouping: Grouping, budget: Budget, uncut: Shape, tile_bytes: int
) -> Cutting | None:
    """Tiles of about `tile_bytes`, or as much more as it takes to hold the shape `uncut`. None if they cannot fit."""
    itemsize = deliveries.dtype.itemsize
    group_shape = grouping.shape_around(uncut, tile_bytes // itemsize)
    inside = Box.whole(group_shape).overlap(deliveries.whole)
    chunk_count = grouping.chunks_in(group_shape)
    if chunk_count > budget.chunks_at_once(grouping.stream_bytes, grouping.stream_files):
        # The chunks cannot stay open from tile to tile, so one tile must take them whole.
        elements = inside.size
    else:
        a_block_from_each = min(chunk_count * budget.block, int(budget.tiles * _AMPLE_TILE_SHARE))
        wanted = min(max(tile_bytes, a_block_from_each), budget.tiles) // itemsize
        elements = min(inside.size, max(wanted, _run_holding(uncut, inside.shape)))
    return Cutting(group_shape, elements) if elements * itemsize <= budget.tiles else None


def _run_holding(part: Shape, shape: Shape) -> int:
    """The length of the shortest run of whole rows, in an array of `shape`, that holds a box of the shape `part`."""
    for dim, size in enumerate(map(min, part, shape)):
        if size > 1:
            return size * math.prod(shape[dim + 1 :])
    return 1
