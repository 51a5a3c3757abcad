"""Drains tiles into the sink, a block of a tensor at a time."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from converters.core.boxes import Box, Shape, c_strides, slab_shape
from converters.core.dtypes import Values, as_bytes
from converters.core.moves import Arithmetic
from converters.core.tensors import Fill, Tensor
from converters.engine.buffers import shaped
from converters.engine.deliveries import Deliveries
from converters.engine.sink import Sink
from converters.engine.tasks import Task, Tools, slabs

# For one call of the sink. A run may be a single element, and its objects take a few hundred bytes.
_MOST_RUNS = 2048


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
    for tensor_index, tensor, part in deliveries.reading(tile):
        move = part.writing_forwards()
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
    all_runs = Box.whole(values.shape[: _dims_outside_a_run(values.shape, steps)])
    batches = [all_runs] if all_runs.size <= _MOST_RUNS else all_runs.cut(slab_shape(all_runs.shape, _MOST_RUNS))
    for batch in batches:
        offsets = [(first + start) * values.itemsize for start in _run_starts(batch, steps)]
        sink.write(target.tensor_index, offsets, as_bytes(values[batch.within(all_runs)]))


def _dims_outside_a_run(shape: Shape, steps: Shape) -> int:
    """How many leading dims of a strided box count its contiguous runs."""
    outer = len(shape)
    while outer and (shape[outer - 1] == 1 or steps[outer - 1] == math.prod(shape[outer:])):
        outer -= 1
    return outer


def _run_starts(runs: Box, steps: Shape) -> Iterator[int]:
    """Where each run starts, given a box of their indices."""
    loops = zip(runs.start, runs.shape, steps, strict=False)
    starts = (range(start * step, (start + size) * step, step) for start, size, step in loops)
    return map(sum, itertools.product(*starts))


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(map(operator.mul, left, right))
