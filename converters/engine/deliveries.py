"""What the tensors want from one array."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from converters.core.box_index import BoxIndex
from converters.core.boxes import Box, Shape, even_step
from converters.core.moves import Arithmetic, Move
from converters.core.tensors import Tensor
from converters.sources import Array


class Delivery(NamedTuple):
    tensor_index: int
    tensor: Tensor
    move: Move


class Deliveries:
    def __init__(self, array: Array, deliveries: Sequence[Delivery]) -> None:
        self.array = array
        self.whole = Box.whole(array.shape)
        self._deliveries = deliveries
        # If all of the array is converted alike, that is done while decoding, which saves a pass and often memory.
        conversions = {(delivery.tensor.dtype, delivery.move.arithmetic) for delivery in deliveries}
        dtype, arithmetic = conversions.pop()
        self.converts_early = not conversions and dtype.itemsize <= array.dtype.itemsize
        # What tiles hold, and how it follows from the stored values.
        self.dtype = dtype if self.converts_early else array.dtype
        self.arithmetic: Arithmetic = arithmetic if self.converts_early else ()

    def nbytes(self, box: Box) -> int:
        """The size of a box in a tile."""
        return box.size * self.dtype.itemsize

    def need(self, box: Box) -> bool:
        """Whether any move reads from a box."""
        return box == self.whole or any(True for _ in self.reading(box))

    def reading(self, box: Box) -> Iterator[Delivery]:
        """The parts of the deliveries that read from a box."""
        if box == self.whole:
            yield from self._deliveries
        elif box.size:
            for position in self._index.meeting(box):
                tensor_index, tensor, move = self._deliveries[position]
                for part in move.reading(box):
                    yield Delivery(tensor_index, tensor, part)

    def in_long_runs(self, nbytes: int) -> Shape:
        """The shape of a box of up to this size that lands in few runs. It grows along the output's fastest axes."""
        shape = self.array.shape
        elements = max(self._elements_around_a_row, nbytes // self.dtype.itemsize)
        if math.prod(shape) <= elements:
            return shape
        largest = max((delivery.move for delivery in self._deliveries), key=lambda move: move.size)
        axes = sorted(largest.axes, key=lambda axis: (-axis.target_dim, abs(axis.target_step)))
        dims = dict.fromkeys([*(axis.source_dim for axis in axes), *reversed(range(len(shape)))])
        cell = [1] * len(shape)
        for dim in dims:
            room = elements // math.prod(cell)
            if room < shape[dim]:
                # Whole turns of an axis, such as whole heads, keep a move in one piece.
                steps = [axis.source_step for axis in axes if axis.source_dim == dim and axis.source_step <= room]
                turn = max(steps, default=1)
                cell[dim] = even_step(math.ceil(shape[dim] / turn), room // turn) * turn
                break
            cell[dim] = shape[dim]
        return tuple(cell)

    @cached_property
    def _elements_around_a_row(self) -> int:
        """The size of the dimensions that a row of an encoded tensor is read from, since it must lie in one tile."""
        dims = {
            axis.source_dim
            for _, tensor, move in self._deliveries
            if tensor.encoded
            for axis in move.axes
            if axis.target_dim == len(tensor.shape) - 1
        }
        return math.prod(self.array.shape[dim] for dim in dims)

    @cached_property
    def _index(self) -> BoxIndex:
        boxes = (delivery.move.source_box for delivery in self._deliveries)
        return BoxIndex(boxes, len(self._deliveries), len(self.array.shape))


def by_array(tensors: Sequence[Tensor]) -> dict[str, list[Delivery]]:
    """The deliveries of each array, in the order in which the tensors first need them."""
    deliveries: dict[str, list[Delivery]] = {}
    for index, tensor in enumerate(tensors):
        for move in tensor.moves:
            deliveries.setdefault(move.array, []).append(Delivery(index, tensor, move))
    return deliveries
