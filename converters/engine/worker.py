"""What one thread does with the tasks that it is given."""

import itertools
import math
import operator
import os
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from converters.core.boxes import Box, Shape, c_strides, slab_shape
from converters.core.dtypes import Values, as_bytes
from converters.core.moves import Arithmetic
from converters.core.tensors import Fill, Tensor
from converters.engine.buffers import allocate, shaped
from converters.engine.kernels import CastOverflow, Kernel
from converters.engine.schedule import OUTPUT_BLOCK, Decode, Schedule, Write
from converters.engine.sink import Sink
from converters.engine.tiling import Job, Tile
from converters.errors import UsageError
from converters.sources.base import ChunkReader
from converters.storage.local import write_at
from converters.support import stopping

_LARGEST_ELEMENT = 16


class Worker:
    def __init__(self, schedule: Schedule, sink: Sink, block: int, block_limit: int) -> None:
        self.ended = threading.Event()
        self._schedule, self._sink, self._kernel = schedule, sink, Kernel()
        self._slab, self._spare = (allocate(max(block, _LARGEST_ELEMENT)) for _ in range(2))
        self._output = allocate(max(min(block_limit, OUTPUT_BLOCK), _LARGEST_ELEMENT))

    def work(self) -> None:
        try:
            task = None
            # A read from a bucket may be waiting for an outage to end.
            with stopping.when(lambda: self._schedule.is_stopped):
                while task := self._schedule.next(task):
                    self._perform(task)
        except BaseException as error:
            self._schedule.stop(error)
        finally:
            self.ended.set()

    def _perform(self, task: Decode | Write) -> None:
        try:
            if isinstance(task, Decode):
                self._decode(task)
            else:
                self._write_tile(task.job, task.tile, self._gathered(task.job, task.tile), task.job.converts_early)
        except CastOverflow as overflow:
            raise UsageError(
                f"{task.job.array.name} holds the value {overflow.args[0]:g}, which overflows the output's dtype. "
                "Choose a --dtype with a wider range, such as bf16 or fp32.",
                is_permanent=True,
            ) from None

    def _decode(self, task: Decode) -> None:
        job, cursor = task.job, task.cursor
        slab = shaped(self._slab, task.slab.shape, job.array.dtype)
        cursor.reader = cursor.reader or ChunkReader(job.array, cursor.chunk)
        cursor.reader.fill(slab)
        if task.is_last:
            cursor.reader.finish()
            cursor.close()
        for tile, piece in task.pieces:
            values = slab[piece.within(task.slab)]
            if tile.buffer is not None:
                target = shaped(tile.buffer, tile.box.shape, job.dtype)[piece.within(tile.box)]
                self._kernel.transfer(target, values, job.arithmetic)
            elif tile.region is not None:
                parked = shaped(self._spare, piece.shape, job.dtype)
                self._kernel.transfer(parked, values, job.arithmetic)
                write_at(job.scratch, as_bytes(parked), self._schedule.reserve_scratch(task, tile, parked.nbytes))
            else:
                self._write_tile(job, tile, slab, is_converted=False, held=task.slab)

    def _gathered(self, job: Job, tile: Tile) -> Values:
        if tile.buffer is not None:
            return shaped(tile.buffer, tile.box.shape, job.dtype)
        assert tile.region is not None
        size = job.nbytes(tile.box)
        if os.preadv(job.scratch, [self._slab[:size].data], tile.region) != size:
            raise OSError("the scratch file is cut short")
        values, at = shaped(self._spare, tile.box.shape, job.dtype), 0
        for number in tile.parked_slabs:
            piece = job.slabs[number].overlap(tile.box)
            self._kernel.transfer(values[piece.within(tile.box)], shaped(self._slab[at:], piece.shape, job.dtype))
            at += job.nbytes(piece)
        return values

    def _write_tile(self, job: Job, tile: Tile, values: Values, is_converted: bool, held: Box | None = None) -> None:
        """`values` is a contiguous array that holds the box `held`, by default the tile's own."""
        origin = (held or tile.box).start
        for index, tensor, move in tile.deliveries:
            axes = sorted(move.axes, key=lambda axis: (axis.target_dim, -axis.target_step))
            first = _dot(tuple(map(operator.sub, move.source, origin)), values.strides)
            strides = [axis.source_step * values.strides[axis.source_dim] for axis in axes]
            source = np.ndarray([axis.size for axis in axes], values.dtype, as_bytes(values), first, strides)
            dims = c_strides(tensor.shape)
            steps = tuple(axis.target_step * dims[axis.target_dim] for axis in axes)
            self._write(index, tensor, source, _dot(move.target, dims), steps, () if is_converted else move.arithmetic)

    def write_fill(self, index: int, tensor: Tensor, fill: Fill) -> None:
        source = np.broadcast_to(np.array(fill.value, tensor.dtype), fill.box.shape)
        dims = c_strides(tensor.shape)
        self._write(index, tensor, source, _dot(fill.box.start, dims), dims, ())

    def _write(
        self, index: int, tensor: Tensor, source: Values, first: int, steps: Shape, arithmetic: Arithmetic
    ) -> None:
        """Element i of `source` goes to element first + i · steps of the tensor."""
        whole, itemsize = Box.whole(source.shape), tensor.dtype.itemsize
        for box in whole.cut(slab_shape(source.shape, len(self._output) // itemsize)):
            values = source[box.within(whole)]
            if arithmetic or values.dtype != tensor.dtype or not values.flags.c_contiguous:
                output = shaped(self._output, box.shape, tensor.dtype)
                self._kernel.transfer(output, values, arithmetic)
                values = output
            start = first + _dot(box.start, steps)
            self._sink.write(index, [(start + at) * itemsize for at in _run_starts(box.shape, steps)], as_bytes(values))


def _run_starts(shape: Shape, steps: Shape) -> Iterator[int]:
    """Where each contiguous run of a strided box starts."""
    outer = len(shape)
    while outer and (shape[outer - 1] == 1 or steps[outer - 1] == math.prod(shape[outer:])):
        outer -= 1
    starts = (range(0, size * step, step) for size, step in zip(shape[:outer], steps, strict=False))
    return map(sum, itertools.product(*starts))


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(map(operator.mul, left, right))
