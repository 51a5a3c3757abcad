"""Cuts tensors for one rank, then fuses the pieces. The other order gives right shapes and wrong values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from converters.core.boxes import Box, Shape
from converters.core.moves import Move, shift
from converters.core.tensors import Fill, Join, Needs, Region, Split, Tensor
from converters.errors import MappingError


def divides(split: Split, needs: Needs, ranks: int) -> bool:
    return _padded_units(split, needs) % ranks == 0 or (split.label in needs.repeat and ranks % split.units == 0)


def _padded_units(split: Split, needs: Needs) -> int:
    return split.units + -split.units % needs.pad.get(split.label, 1)


def of_rank(tensors: Sequence[Tensor], needs: Needs, rank: int, ranks: int) -> list[Tensor]:
    pieces = {tensor.name: _cut(tensor, needs, rank, ranks) for tensor in tensors}
    # A fused tensor takes its first part's place, which keeps the source's order.
    led_by: dict[str, list[Join]] = {}
    for join in needs.joins:
        led_by.setdefault(join.rows[0][0], []).append(join)
    used_up = {name for join in needs.joins if not join.keeps_parts for row in join.rows for name in row}
    result = []
    for name, piece in pieces.items():
        result += [] if name in used_up else [piece]
        result += [_fuse(join, pieces) for join in led_by.get(name, ())]
    for name, value in needs.scalars.items():
        point = Box((), ())
        result.append(Tensor(name, (), np.dtype(np.float32), (), (Fill(point, value),), region=Region((), (point,))))
    return result


def _cut(tensor: Tensor, needs: Needs, rank: int, ranks: int) -> Tensor:
    whole, split = Box.whole(tensor.shape), tensor.split
    if split is None:
        return replace(tensor, region=Region(tensor.shape, (whole,)))
    dim, length, units = split.dim, tensor.shape[split.dim], _padded_units(split, needs)
    unit = length // split.units
    # With fewer units than ranks, neighbouring ranks hold the same one.
    start, size = rank * units // ranks * unit, max(1, units // ranks) * unit
    held = max(0, min(size, length - start))
    padding = Fill(Box(shift(whole.start, dim, held), _resized(tensor.shape, dim, size - held)), 0.0)
    box = Box(shift(whole.start, dim, start), _resized(tensor.shape, dim, held))
    return replace(
        tensor,
        shape=_resized(tensor.shape, dim, size),
        moves=moves_between(tensor, dim, start, start + size),
        fills=(padding,) if held < size else (),
        region=Region(tensor.shape, (box,) if held else ()),
    )


def moves_between(tensor: Tensor, dim: int, start: int, stop: int) -> tuple[Move, ...]:
    """The moves that fill a range of one dimension as a tensor of its own."""
    return tuple(part.shifted(dim, -start) for move in tensor.moves for part in move.writing(dim, start, stop))


def _resized(shape: Shape, dim: int, size: int) -> Shape:
    return shift(shape, dim, size - shape[dim])


def _fuse(join: Join, pieces: dict[str, Tensor]) -> Tensor:
    parts = [[pieces[name] for name in row] for row in join.rows]
    kinds = {tuple((part.dtype, part.shape[1:]) if part.shape else None for part in row) for row in parts}
    if len(kinds) > 1 or len(set(next(iter(kinds)))) > 1 or not parts[0][0].shape:
        raise MappingError(f"The parts of {join.name} differ in dtype or shape. For one dtype, give --dtype.")
    rows = [_end_to_end(join.name, row) for row in parts]
    return _stacked(rows) if join.stacked else rows[0]


def _end_to_end(name: str, parts: list[Tensor]) -> Tensor:
    moves, fills, boxes = [], [], []
    length = whole_length = 0
    for part in parts:
        assert part.region
        moves += [move.shifted(0, length) for move in part.moves]
        fills += [Fill(_moved(fill.box, length), fill.value) for fill in part.fills]
        boxes += [_moved(box, whole_length) for box in part.region.boxes]
        length, whole_length, whole = length + part.shape[0], whole_length + part.region.whole[0], part.region.whole
    region = Region((whole_length, *whole[1:]), tuple(boxes))
    return Tensor(name, (length, *parts[0].shape[1:]), parts[0].dtype, tuple(moves), tuple(fills), region=region)


def _moved(box: Box, distance: int) -> Box:
    return Box(shift(box.start, 0, distance), box.shape)


def _stacked(rows: list[Tensor]) -> Tensor:
    first, count = rows[0], len(rows)
    assert first.region
    moves = tuple(move.stacked(index) for index, row in enumerate(rows) for move in row.moves)
    fills = tuple(Fill(Box((0, *fill.box.start), (count, *fill.box.shape)), fill.value) for fill in first.fills)
    boxes = tuple(Box((0, *box.start), (count, *box.shape)) for box in first.region.boxes)
    region = Region((count, *first.region.whole), boxes)
    return Tensor(first.name, (count, *first.shape), first.dtype, moves, fills, region=region)
