"""Which codes each scale covers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from converters.core.boxes import Box, Shape
from converters.core.dtypes import Values
from converters.derive.quantized.schemes import Layout

# No real layer has more, and the ways to match axes grow with the factorial.
_MOST_MATCHED_AXES = 6


@dataclass(frozen=True)
class Tiling:
    """A grid of equal tiles over a weight, with one stored scale or zero point for each."""

    tile: Shape
    # For each axis of the stored scales, the weight's axis that it runs along. None for an axis of size 1.
    axes: tuple[int | None, ...]
    # Whether the scales would also fit other axes of the weight.
    is_assumed: bool = False

    @property
    def keeps_order(self) -> bool:
        """Whether the scales are stored in the C order of their tiles."""
        axes = [axis for axis in self.axes if axis is not None]
        return axes == sorted(axes)

    def divided_axes(self, weight: Shape) -> dict[int, int]:
        """The tile's size along each axis that has several tiles of several codes."""
        return {axis: size for axis, size in enumerate(self.tile) if 1 < size < weight[axis]}

    def tiles_in(self, box: Box) -> Box:
        """The part of the grid that a box of the weight touches."""
        starts, sizes = [], []
        for start, size, length in zip(box.start, box.shape, self.tile, strict=True):
            first, last = start // length, (start + size - 1) // length
            starts.append(first)
            sizes.append(last - first + 1)
        return Box(tuple(starts), tuple(sizes))

    def covered_by(self, tiles: Box) -> Box:
        """The box of the weight that a part of the grid covers."""
        start = tuple(index * length for index, length in zip(tiles.start, self.tile, strict=True))
        shape = tuple(count * length for count, length in zip(tiles.shape, self.tile, strict=True))
        return Box(start, shape)

    def stored_box(self, tiles: Box) -> Box:
        """Where the scales of a part of the grid lie in their array."""
        start = tuple(0 if axis is None else tiles.start[axis] for axis in self.axes)
        shape = tuple(1 if axis is None else tiles.shape[axis] for axis in self.axes)
        return Box(start, shape)

    def arranged(self, stored: Values, tiles: Box) -> Values:
        """The values of `stored_box`, with the weight's axes."""
        order = np.argsort([-1 if axis is None else axis for axis in self.axes])
        return stored.transpose(order).reshape(tiles.shape)

    def even_parts(self, box: Box) -> Iterator[Box]:
        """Cuts a box so that, along each axis, a part is either whole tiles or lies inside one."""
        runs_by_axis = map(_even_runs, box.start, box.shape, self.tile)
        for runs in itertools.product(*runs_by_axis):
            yield Box(tuple(run.start for run in runs), tuple(map(len, runs)))


def _even_runs(start: int, size: int, length: int) -> list[range]:
    end = start + size
    first_edge = min(end, start + -start % length)
    last_edge = max(first_edge, end - end % length)
    return [run for run in (range(start, first_edge), range(first_edge, last_edge), range(last_edge, end)) if run]


def find_tiling(layout: Layout, weight: Shape, scale: Shape) -> Tiling | None:
    """None if a scale of this shape does not fit the weight, or if nothing shows how."""
    if 0 in weight or 0 in scale:
        return None
    if layout == "tiles":
        return _of_tiles(weight, scale)
    if layout == "rows":
        return _along(weight, (0,)) if scale == weight[:1] else None
    return _of_outputs(weight, scale)


def _of_tiles(weight: Shape, scale: Shape) -> Tiling | None:
    if len(scale) != len(weight) or any(size % count for size, count in zip(weight, scale, strict=True)):
        return None
    tile = tuple(size // count for size, count in zip(weight, scale, strict=True))
    return Tiling(tile, axes=tuple(range(len(weight))))


def _of_outputs(weight: Shape, scale: Shape) -> Tiling | None:
    """Matches axes by their sizes, since the layer's equation is not stored with its arrays."""
    if len(scale) == 1:  # A dense layer. An einsum's output has a batch axis too.
        return _along(weight, (len(weight) - 1,)) if scale == weight[-1:] else None
    if len(weight) > _MOST_MATCHED_AXES:
        return None
    sizes = [size for size in scale if size > 1]
    long_axes = [axis for axis, size in enumerate(weight) if size > 1]
    orders = itertools.permutations(long_axes, len(sizes))
    fitting = [order for order in orders if [weight[axis] for axis in order] == sizes]
    last_axes = tuple(long_axes[len(long_axes) - len(sizes) :])
    if len(fitting) == 1:
        chosen = iter(fitting[0])
    elif last_axes in fitting:
        chosen = iter(last_axes)
    else:
        return None
    axes = tuple(next(chosen) if size > 1 else None for size in scale)
    return _along(weight, axes, is_assumed=len(fitting) > 1)


def _along(weight: Shape, axes: tuple[int | None, ...], is_assumed: bool = False) -> Tiling:
    """One scale for each position along these axes."""
    tile = tuple(1 if axis in axes else size for axis, size in enumerate(weight))
    return Tiling(tile, axes, is_assumed)
