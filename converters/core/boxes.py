"""Rectangular parts of arrays."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple

Shape = tuple[int, ...]

_MOST_CUT_DIMS = 8


class Box(NamedTuple):
    start: Shape
    shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> "Box":
        return cls((0,) * len(shape), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def overlap(self, other: "Box") -> "Box":
        start = tuple(map(max, self.start, other.start))
        ends = zip(start, self.start, self.shape, other.start, other.shape, strict=True)
        return Box(start, tuple(max(0, min(a + m, b + n) - low) for low, a, m, b, n in ends))

    def along(self, dim: int, start: int, size: int) -> "Box":
        """The box with another range in one dimension."""
        return Box(resized(self.start, dim, start), resized(self.shape, dim, size))

    def shifted(self, dim: int, distance: int) -> "Box":
        return self.along(dim, self.start[dim] + distance, self.shape[dim])

    def within(self, outer: "Box") -> tuple[slice | EllipsisType, ...]:
        """The index that selects this box, always as a view, from an array that holds `outer`."""
        ranges = zip(self.start, self.shape, outer.start, strict=True)
        return (*(slice(start - origin, start - origin + size) for start, size, origin in ranges), ...)

    def cut(self, cell: Sequence[int]) -> Iterator["Box"]:
        """The cells of a grid over this box, in C order. The last ones may be smaller."""
        ranges = [
            [(start + at, min(step, size - at)) for at in range(0, size, step)]
            for start, size, step in zip(self.start, self.shape, cell, strict=True)
        ]
        for corner in itertools.product(*ranges):
            yield Box(tuple(start for start, _ in corner), tuple(size for _, size in corner))

    def cells(self, cell: Shape) -> Iterator[Shape]:
        """The indices of the cells that this box touches, in a grid that starts at the origin."""
        ranges = zip(self.start, self.shape, cell, strict=True)
        return itertools.product(*(range(at // step, (at + size - 1) // step + 1) for at, size, step in ranges))


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def c_strides(shape: Sequence[int]) -> Shape:
    """Strides in elements."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def even_step(size: int, most: int) -> int:
    """The step that cuts `size` into the fewest runs of at most `most`, with no thin remainder."""
    runs = -(-size // max(1, most))
    return -(-size // runs)


def slab_shape(shape: Shape, elements: int) -> Shape:
    """The largest cell within `elements` that is one contiguous run of a C-order array."""
    cell = [1] * len(shape)
    for dim in reversed(range(len(shape))):
        cell[dim] = even_step(shape[dim], elements)
        if cell[dim] < shape[dim]:
            break
        elements //= shape[dim]
    return tuple(cell)


def grown(cell: Shape, shape: Shape, dims: Iterable[int], elements: int) -> Shape:
    """A cell enlarged towards a number of elements. It spans all of one dim before it grows along the next."""
    sizes = list(cell)
    for dim in dims:
        cross_section = math.prod(sizes) // sizes[dim]
        sizes[dim] = max(sizes[dim], even_step(shape[dim], elements // cross_section))
        if sizes[dim] < shape[dim]:
            break
    return tuple(sizes)


def tile_exactly(boxes: Iterable[Box], shape: Shape) -> bool:
    """Whether the boxes cover an array of this shape with no gap and no overlap."""
    # A sum of boxes is fixed by its signed corners, so those of a tiling cancel down to the whole's.
    corners: dict[Shape, int] = {}
    parts = [box for box in boxes if box.size]
    if any(len(box.shape) != len(shape) for box in parts):
        return False
    dims = [dim for dim, size in enumerate(shape) if any((b.start[dim], b.shape[dim]) != (0, size) for b in parts)]
    if len(dims) > _MOST_CUT_DIMS:
        raise ValueError(f"cut along more than {_MOST_CUT_DIMS} dimensions")
    for weight, box in [*((1, box) for box in parts), (-1 if math.prod(shape) else 0, Box.whole(shape))]:
        for ends in itertools.product((0, 1), repeat=len(dims)):
            corner = tuple(box.start[dim] + end * box.shape[dim] for dim, end in zip(dims, ends, strict=True))
            corners[corner] = corners.get(corner, 0) + weight * (-1) ** sum(ends)
    return not any(corners.values())
