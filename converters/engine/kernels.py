"""Copies, casts and transposes in blocks that stay in the processor's cache."""

import itertools
import math
from collections.abc import Iterator
from functools import cache, lru_cache

import ml_dtypes
import numpy as np

from converters.core.boxes import Shape, even_step, slab_shape
from converters.core.dtypes import DType, Values
from converters.core.moves import Arithmetic

_BLOCK_BYTES = 1 << 18
# How many of the source's neighbouring elements one block takes.
_RUN = 1024
# Rows whose length is a power of two compete for the same cache sets; one more cache line spreads them.
_PADDING = 64
_SMALL = 4096
_OPERATIONS = {"multiply": np.multiply, "divide": np.divide, "add": np.add}


class CastOverflow(ArithmeticError):
    """A finite value became infinite."""


class Kernel:
    """One per thread, for its scratch space."""

    def __init__(self) -> None:
        self._scratch = np.empty(4 * _BLOCK_BYTES, np.uint8)

    def transfer(self, target: Values, source: Values, arithmetic: Arithmetic = ()) -> None:
        """Assigns an array with any strides to one of the same shape whose strides fall from first to last."""
        if source.size <= _SMALL:
            _assign(target, source, arithmetic)
        elif _fastest_dim(source) != _fastest_dim(target):
            self._transpose(target, source, arithmetic)
        elif arithmetic or target.dtype != source.dtype:
            for block in _blocks(source.shape, slab_shape(source.shape, _BLOCK_BYTES // target.itemsize)):
                _assign(target[block], source[block], arithmetic)
        else:
            _assign(target, source)

    def _transpose(self, target: Values, source: Values, arithmetic: Arithmetic) -> None:
        cell, strides = _staging(source.shape, source.strides, target.itemsize)
        staging = np.ndarray(cell, target.dtype, self._scratch, strides=strides)
        if not arithmetic and target.dtype == source.dtype:
            target, source, staging = _bits(target), _bits(source), _bits(staging)
        for block in _blocks(source.shape, cell):
            part = source[block]
            staged = staging if part.shape == cell else staging[tuple(map(slice, part.shape))]
            _assign(staged, part, arithmetic)
            _assign(target[block], staged)


def _fastest_dim(values: Values) -> int:
    return min((dim for dim, size in enumerate(values.shape) if size > 1), key=values.strides.__getitem__)


def _blocks(shape: Shape, cell: Shape) -> Iterator[tuple[slice, ...]]:
    ranges = zip(shape, cell, strict=True)
    return itertools.product(*([slice(at, at + step) for at in range(0, size, step)] for size, step in ranges))


@lru_cache(maxsize=256)
def _staging(shape: Shape, source_strides: Shape, itemsize: int) -> tuple[Shape, Shape]:
    """A block with long runs on both sides, and strides that hold it in the source's order with padded rows."""
    cell = [1] * len(shape)
    fastest_first = sorted(range(len(shape)), key=source_strides.__getitem__)

    def grow(dims: list[int], elements: int) -> None:
        for dim in dims:
            cell[dim] = max(cell[dim], even_step(shape[dim], elements // (math.prod(cell) // cell[dim])))
            if cell[dim] < shape[dim]:
                break

    grow([dim for dim in fastest_first if source_strides[dim] < source_strides[-1] or shape[-1] == 1], _RUN)
    grow(list(reversed(range(len(shape)))), _BLOCK_BYTES // itemsize)
    strides, stride = [0] * len(shape), itemsize
    for dim in fastest_first:
        if dim == len(shape) - 1 and stride >= 4 * _PADDING:
            stride += _PADDING
        strides[dim], stride = stride, stride * cell[dim]
    return tuple(cell), tuple(strides)


def _bits(values: Values) -> Values:
    """NumPy has fast loops for its own types only."""
    return values if values.dtype.isbuiltin == 1 else values.view(f"u{values.itemsize}")


def _assign(target: Values, source: Values, arithmetic: Arithmetic = ()) -> None:
    if not arithmetic and target.dtype == source.dtype:
        _bits(target)[...] = _bits(source)
        return
    values = source
    with np.errstate(all="ignore"):
        if arithmetic:
            values = source.astype(np.float64 if source.itemsize == 8 else np.float32)
            for operation, operand in arithmetic:
                _OPERATIONS[operation](values, values.dtype.type(operand), out=values)
        np.copyto(target, values, casting="unsafe")
        if (arithmetic or _narrows(source.dtype, target.dtype)) and _may_be_infinite(target):
            overflowed = source[np.isinf(target) & np.isfinite(source)]
            if overflowed.size:
                raise CastOverflow(float(overflowed[0]))


@cache
def _narrows(source: DType, target: DType) -> bool:
    return float(ml_dtypes.finfo(target).max) < float(ml_dtypes.finfo(source).max)


@cache
def _infinity(dtype: DType) -> int:
    return int(np.array(np.inf, dtype).view(np.uint16))


def _may_be_infinite(values: Values) -> bool:
    if values.itemsize != 2:
        return bool(np.isinf(values).any())
    # isinf is slow for 16-bit floats. As integers, the largest of each sign tells.
    limit = _infinity(values.dtype)
    return bool(values.view(np.int16).max() >= limit or values.view(np.uint16).max() >= (limit | 0x8000))
