"""The units of work: a lane is a series of tiles, and each tile is gathered and then drained by tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.core.boxes import Box, Shape, slab_shape
from converters.core.dtypes import DType, Values
from converters.engine.kernels import Kernel
from converters.sources.base import Shared


@dataclass(frozen=True)
class Tools:
    """What each worker has to itself."""

    # One block of bytes.
    buffer: Values
    # Whether the run has ended, so that a long task should give up.
    is_stopped: Callable[[], bool]
    kernel: Kernel = field(default_factory=Kernel)


# Takes a worker's tools and the values of the task's tile.
Task = Callable[[Tools, Values], None]


class Tile(NamedTuple):
    """A box of an array that is held in memory. Its tasks are made as they are handed out."""

    array_name: str
    shape: Shape
    dtype: DType
    # These fill it, in any order and at the same time.
    gather: Iterator[Task]
    # These pass it on, once it is full.
    drain: Iterator[Task]


class Lane(NamedTuple):
    """Tiles that must be gathered one after another. Lanes are independent of each other."""

    tiles: Iterator[Tile]
    # How many tasks may gather at once.
    width: int
    # What the lane holds from its first tile to its last.
    open_chunks: int = 0
    stream_bytes: int = 0
    close: Callable[[], None] = lambda: None
    shared: Shared | None = None


class Barrier:
    """Stands among lanes: those after it start once all before it have ended."""


def slabs(box: Box, dtype: DType, block: int) -> Iterator[Box]:
    """A box cut into parts that follow each other in C order, and that each fit in a block."""
    if box.size * dtype.itemsize <= block:
        return iter([box])
    return box.cut(slab_shape(box.shape, block // dtype.itemsize))
