"""Makes one tensor of several: end to end, as with QKV, or stacked, as with experts."""

from collections.abc import Sequence

from converters.core.boxes import Box, resized
from converters.core.moves import Axis, Move, shift
from converters.core.tensors import Fill, Region, Tensor
from converters.errors import MappingError


def stacked(name: str, rows: Sequence[Tensor]) -> Tensor:
    """Whole tensors of one shape as the rows of a new first dimension."""
    first = rows[0]
    if any((row.shape, row.dtype, row.split) != (first.shape, first.dtype, first.split) for row in rows):
        raise _unlike_parts(name)
    moves = _regular_moves(rows)
    if moves is None:
        moves = [move.stacked(index) for index, row in enumerate(rows) for move in row.moves]
    split = first.split._replace(dim=first.split.dim + 1) if first.split else None
    return Tensor(name, (len(rows), *first.shape), first.dtype, tuple(moves), split=split)


def _regular_moves(rows: Sequence[Tensor]) -> list[Move] | None:
    """One move for all the rows, where they lie evenly spaced in one array. Every rank is then cut from a few moves."""
    if len(rows) < 2 or any(len(row.moves) != len(rows[0].moves) for row in rows):
        return None
    merged = []
    for moves in zip(*(row.moves for row in rows), strict=True):
        axis = _axis_across(moves)
        if axis is None:
            return None
        first = moves[0].stacked(0)
        merged.append(first._replace(axes=(axis, *first.axes)))
    return merged


def _axis_across(moves: Sequence[Move]) -> Axis | None:
    """The loop that leads from each move to the next, if they differ only by equal steps along one stored dimension."""
    first, second = moves[0], moves[1]
    if first.array != second.array:
        return None
    dim = next((dim for dim, start in enumerate(first.source) if start < second.source[dim]), None)
    if dim is None:
        return None
    step = second.source[dim] - first.source[dim]
    for index, move in enumerate(moves):
        if move != first._replace(source=shift(first.source, dim, index * step)):
            return None
    axis = Axis(len(moves), dim, step, target_dim=0, target_step=1)
    return axis if _are_nested([axis, *(other for other in first.axes if other.source_dim == dim)]) else None


def _are_nested(axes: Sequence[Axis]) -> bool:
    """Whether loops along one dimension count like the digits of a number, as those of a move must."""
    reach = 0
    for axis in sorted(axes, key=lambda axis: axis.source_step):
        if axis.source_step <= reach:
            return False
        reach += (axis.size - 1) * axis.source_step
    return True


def end_to_end(name: str, shares: Sequence[Tensor], dim: int) -> Tensor:
    """One rank's shares of several tensors, one after another along a dimension."""
    first = shares[0]
    for share in shares:
        if len(share.shape) <= dim or _cross_section(share, dim) != _cross_section(first, dim):
            raise _unlike_parts(name)
    moves: list[Move] = []
    fills: list[Fill] = []
    boxes: list[Box] = []
    length = whole_length = 0
    for share in shares:
        assert share.region
        moves += [move.shifted(dim, length) for move in share.moves]
        fills += [Fill(fill.box.shifted(dim, length), fill.value) for fill in share.fills]
        boxes += [box.shifted(dim, whole_length) for box in share.region.boxes]
        length += share.shape[dim]
        whole_length += share.region.whole[dim]
    assert first.region
    region = Region(resized(first.region.whole, dim, whole_length), tuple(boxes))
    return Tensor(name, resized(first.shape, dim, length), first.dtype, tuple(moves), tuple(fills), region=region)


def _cross_section(tensor: Tensor, dim: int) -> object:
    return tensor.dtype, resized(tensor.shape, dim, 1)


def _unlike_parts(name: str) -> MappingError:
    return MappingError(f"The parts of {name} differ in dtype or shape. For one dtype, give --dtype.")
