"""Computes a float weight from its codes and scales, block by block."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, Shape, slab_shape
from converters.core.dtypes import DType, Values
from converters.derive.computed import BLOCK_ELEMENTS, computed_array, computed_chunk, working_dtype
from converters.derive.operands import Operand
from converters.derive.quantized.checks import CHECKS
from converters.derive.quantized.schemes import Scheme
from converters.derive.quantized.tiling import Tiling
from converters.errors import MappingError
from converters.sources import Array, Chunk

ADVICE = "Save the model unquantized, or copy the stored arrays with --mapping raw."
_WINDOW_ELEMENTS = 1 << 16
_INDEX_BYTES = np.dtype(np.intp).itemsize


class Tiled(NamedTuple):
    """A scale or a zero point."""

    array: Array
    tiling: Tiling


class _Step(NamedTuple):
    """One operation on the codes, with a value for each tile."""

    operation: np.ufunc
    operand: Operand
    tiling: Tiling


@dataclass(frozen=True)
class Quantized:
    """One weight as it is stored."""

    name: str
    scheme: Scheme
    codes: Array
    scale: Tiled
    zero_point: Tiled | None

    @property
    def float_dtype(self) -> DType:
        """The dtype that the model had, which its scales keep."""
        dtype = self.scale.array.export_dtype
        return dtype if dtypes.is_castable(dtype) else np.dtype(np.float32)

    @property
    def is_looked_up(self) -> bool:
        """For float codes, looking up each byte is several times faster than ml_dtypes' cast."""
        return "float" in dtypes.name(self.codes.dtype)

    def as_floats(self) -> Array:
        """It has the name of the codes' array, and a chunk for each of theirs."""
        return computed_array(self.codes, self._chunks, self.float_dtype)

    def _chunks(self) -> list[Chunk]:
        codes, steps = Operand(self.codes), []
        if self.zero_point:
            steps.append(_Step(np.subtract, Operand(self.zero_point.array), self.zero_point.tiling))
        scaling = np.divide if self.scheme.divides else np.multiply
        steps.append(_Step(scaling, Operand(self.scale.array), self.scale.tiling))
        return [self._chunk(box, codes, steps) for box in codes.boxes if box.size]

    def _chunk(self, box: Box, codes: Operand, steps: list[_Step]) -> Chunk:
        dtype = working_dtype(self.float_dtype)
        inputs = codes.chunks_in(box)
        # A block's codes as they are stored, and as the indices of a lookup.
        bytes_per_code = self.codes.dtype.itemsize + (_INDEX_BYTES if self.is_looked_up else 0)
        buffer_bytes = min(box.size, BLOCK_ELEMENTS) * bytes_per_code
        for step in steps:
            inputs += step.operand.chunks_in(step.tiling.stored_box(step.tiling.tiles_in(box)))
            window_elements = math.prod(_window_shape(step.tiling, box))
            buffer_bytes += window_elements * (dtype.itemsize + step.operand.array.dtype.itemsize)
        chunk = computed_chunk(box, dtype, partial(_Dequantizing, self, box, codes, steps), inputs)
        return replace(chunk, memory=chunk.memory + buffer_bytes)


def _window_shape(tiling: Tiling, box: Box) -> Shape:
    """How many of a chunk's scales are held at a time, so that each is read only once."""
    tiles = tiling.tiles_in(box).shape
    if not tiling.keeps_order:
        return tiles
    # Where a tile spans several positions of an axis, each of them needs all the scales along the later axes.
    spanned_axes = [axis for axis, count in enumerate(tiles) if count < box.shape[axis]]
    needed_again = math.prod(tiles[spanned_axes[0] + 1 :]) if spanned_axes else 1
    return slab_shape(tiles, max(needed_again, _WINDOW_ELEMENTS))


class _Window:
    """The scales or zero points of one chunk, which are read as the blocks reach them."""

    def __init__(self, step: _Step, box: Box, dtype: DType) -> None:
        self._operation, self._tiling, self._dtype = step.operation, step.tiling, dtype
        all_tiles = self._tiling.tiles_in(box)
        self._reader = step.operand.open(self._tiling.stored_box(all_tiles))
        self._coming = all_tiles.cut(_window_shape(self._tiling, box))
        self._tiles = Box.whole((0,) * len(box.shape))
        self.values: Values = np.empty(0, dtype)

    def start(self) -> None:
        if not self._tiles.size:
            self._advance()

    def apply(self, block: Box, values: Values) -> None:
        """Subtracts, multiplies or divides in place."""
        self.start()
        missing = block.size
        while True:
            covered = block.overlap(self._tiling.covered_by(self._tiles))
            for part in self._tiling.even_parts(covered):
                self._apply_evenly(part, values[part.within(block)])
            missing -= covered.size
            if not missing:
                return
            self._advance()

    def close(self) -> None:
        self._reader.close()

    def _advance(self) -> None:
        self._tiles = next(self._coming)
        stored_box = self._tiling.stored_box(self._tiles)
        self.values = np.empty(stored_box.shape, self._dtype)
        self._reader.fill(stored_box, self.values)
        self.values = self._tiling.arranged(self.values, self._tiles)

    def _apply_evenly(self, part: Box, values: Values) -> None:
        """Splits each axis in two, the tile and the place in it, so that the scales broadcast."""
        tiles = self._tiling.tiles_in(part)
        by_tile: list[int] = []
        one_for_each_tile: list[int] = []
        for size, count in zip(part.shape, tiles.shape, strict=True):
            if size > 1:
                by_tile += [count, size // count]
                one_for_each_tile += [count, 1]
        view = values.reshape(by_tile)  # Splitting axes never copies.
        self._operation(view, self.values[tiles.within(self._tiles)].reshape(one_for_each_tile), out=view)


class _Dequantizing:
    """The computation of one chunk."""

    def __init__(self, weight: Quantized, box: Box, codes: Operand, steps: list[_Step]) -> None:
        self._weight = weight
        self._codes = codes.open(box)
        self._windows = [_Window(step, box, working_dtype(weight.float_dtype)) for step in steps]

    def fill(self, block: Box, values: Values) -> None:
        self._fill_with_codes(block, values)
        if not any(block.start):
            self._check(values)
        for window in self._windows:
            window.apply(block, values)

    def close(self) -> None:
        self._codes.close()
        for window in self._windows:
            window.close()

    def _fill_with_codes(self, block: Box, values: Values) -> None:
        if self._weight.is_looked_up:
            table = np.arange(256, dtype=np.uint8).view(self._weight.codes.dtype).astype(values.dtype)
            table.take(self._codes.read(block).view(np.uint8), out=values, mode="wrap")
        else:
            self._codes.fill(block, values)

    def _check(self, first_codes: Values) -> None:
        scales = self._windows[-1]
        scales.start()
        for name in self._weight.scheme.checks:
            if reason := CHECKS[name](first_codes, scales.values):
                raise MappingError(f"Cannot dequantize {self._weight.name}: {reason}. {ADVICE}", is_permanent=True)
