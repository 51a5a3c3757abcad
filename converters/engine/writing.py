"""Drains tiles into the sink, a block of a tensor at a time."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from converters.core.boxes import Box, Shape, c_strides
from converters.core.dtypes import Values, as_bytes
from converters.core.moves import Arithmetic
from converters.core.tensors import Fill, Tensor
from converters.engine.buffers import shaped
from converters.engine.deliveries import Deliveries
from converters.engine.sink import Sink
from converters.engine.tasks import Task, Tools, slabs


class _Strided(NamedTuple):
    """Where the turns of some loops lie in a C-order array: turn i is element first + i · steps."""

    first: int
    steps: Shape

    def from_turn(self, turn: Shape) -> "_Strided":
        return _Strided(self.first + _dot(turn, self.steps), self.steps)


class _Target(NamedTuple):
    tensor_index: int
    tensor: Tensor
    place: _Strided


def write_tasks(deliveries: Deliveries, sink: Sink, block: int, tile: Box) -> Iterator[Task]:
    """The tasks that write a full tile to every tensor that wants part of it."""
    tile_strides = c_strides(tile.shape)
    for tensor_index, tensor, move in deliveries.reading(tile):
        axes = sorted(move.axes, key=lambda axis: (axis.target_dim, -axis.target_step))
        tensor_strides = c_strides(tensor.shape)
        in_tile = _Strided(
            first=_dot(move.source, tile_strides) - _dot(tile.start, tile_strides),
            steps=tuple(axis.source_step * tile_strides[axis.source_dim] for axis in axes),
        )
        in_tensor = _Strided(
            first=_dot(move.target, tensor_strides),
            steps=tuple(axis.target_step * tensor_strides[axis.target_dim] for axis in axes),
        )
        arithmetic = () if deliveries.converts_early else move.arithmetic
        loops = Box.whole(tuple(axis.size for axis in axes))
        for turns in slabs(loops, tensor.dtype, block):
            target = _Target(tensor_index, tensor, in_tensor.from_turn(turns.start))
            yield partial(_write_from_tile, sink, target, in_tile.from_turn(turns.start), turns.shape, arithmetic)


def write_fill(sink: Sink, tensor_index: int, tensor: Tensor, fill: Fill, tools: Tools) -> None:
    whole_tensor = _Strided(0, c_strides(tensor.shape))
    for slab in slabs(fill.box, tensor.dtype, len(tools.buffer)):
        values = shaped(tools.buffer, slab.shape, tensor.dtype)
        values[...] = np.array(fill.value, tensor.dtype)
        _write(sink, _Target(tensor_index, tensor, whole_tensor.from_turn(slab.start)), values)


def _write_from_tile(
    sink: Sink, target: _Target, source: _Strided, shape: Shape, arithmetic: Arithmetic, tools: Tools, tile: Values
) -> None:
    strides = [step * tile.itemsize for step in source.steps]
    values = np.ndarray(shape, tile.dtype, as_bytes(tile), source.first * tile.itemsize, strides)
    if arithmetic or values.dtype != target.tensor.dtype or not values.flags.c_contiguous:
        output = shaped(tools.buffer, shape, target.tensor.dtype)
        tools.kernel.transfer(output, values, arithmetic)
        values = output
    _write(sink, target, values)


def _write(sink: Sink, target: _Target, values: Values) -> None:
    first, steps = target.place
    offsets = [(first + start) * values.itemsize for start in _run_starts(values.shape, steps)]
    sink.write(target.tensor_index, offsets, as_bytes(values))


def _run_starts(shape: Shape, steps: Shape) -> Iterator[int]:
    """Where each contiguous run of a strided box starts."""
    outer = len(shape)
    while outer and (shape[outer - 1] == 1 or steps[outer - 1] == math.prod(shape[outer:])):
        outer -= 1
    starts = (range(0, size * step, step) for size, step in zip(shape[:outer], steps, strict=False))
    return map(sum, itertools.product(*starts))


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(map(operator.mul, left, right))
