"""Copies, casts and transposes in blocks that stay in the processor's cache."""

import itertools
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from converters.core.boxes import Shape, grown, slab_shape
from converters.core.dtypes import DType, Values
from converters.core.moves import Arithmetic
from converters.engine.buffers import CACHE_LINE
from converters.engine.non_finite import all_finite

_BLOCK_BYTES = 1 << 19
# How many of the source's neighbouring elements one block takes.
_RUN = 512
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
        elif _is_transposed(source.shape, source.strides):
            self._transpose(target, source, arithmetic)
        elif arithmetic:
            # Arithmetic makes temporary arrays.
            for block in _blocks(source.shape, slab_shape(source.shape, _BLOCK_BYTES // target.itemsize)):
                _assign(target[block], source[block], arithmetic)
        else:
            _assign(target, source)

    def _transpose(self, target: Values, source: Values, arithmetic: Arithmetic) -> None:
        """Copies each block to the scratch space in the source's order, and transposes it from there, in cache."""
        cell, strides = _staging(source.shape, tuple(map(abs, source.strides)), target.itemsize)
        staging = np.ndarray(cell, target.dtype, self._scratch, strides=strides)
        converts = bool(arithmetic) or target.dtype != source.dtype
        source_bits, staging_bits, target_bits = _bits(source), _bits(staging), _bits(target)
        # Every line of this loop holds the GIL, so it does as little as it can.
        for block in _blocks(source.shape, cell):
            part = source_bits[block]
            staged = staging_bits if part.shape == cell else staging_bits[tuple(map(slice, part.shape))]
            if converts:
                _assign(staged.view(target.dtype), source[block], arithmetic)
            else:
                staged[...] = part
            target_bits[block] = staged


@lru_cache(maxsize=256)
def _is_transposed(shape: Shape, strides: Shape) -> bool:
    """Whether elements lie closest together along another dim than in C order."""
    long_dims = [dim for dim, size in enumerate(shape) if size > 1]
    return min(long_dims, key=lambda dim: abs(strides[dim])) != long_dims[-1]


@lru_cache(maxsize=256)
def _blocks(shape: Shape, cell: Shape) -> Sequence[tuple[slice, ...]]:
    """The index of each block, when an array is cut into cells."""
    slices_by_dim = []
    for size, step in zip(shape, cell, strict=True):
        slices_by_dim.append([slice(start, start + step) for start in range(0, size, step)])
    return tuple(itertools.product(*slices_by_dim))


class _Staging(NamedTuple):
    """How one block lies in the scratch space."""

    shape: Shape
    strides: Shape


@lru_cache(maxsize=256)
def _staging(shape: Shape, source_strides: Shape, itemsize: int) -> _Staging:
    """A block with long runs in both the source and the target, held in the source's order."""
    last = len(shape) - 1
    source_order = sorted(range(len(shape)), key=lambda dim: source_strides[dim])
    target_order = list(reversed(range(len(shape))))
    # The dims that are faster in the source than the target's fastest one.
    source_run = [dim for dim in source_order if source_strides[dim] < source_strides[last] or shape[last] == 1]
    cell = grown((1,) * len(shape), shape, source_run, _RUN)
    cell = grown(cell, shape, target_order, _BLOCK_BYTES // itemsize)

    strides = [0] * len(shape)
    stride = itemsize
    for dim in source_order:
        if dim == last and stride >= 4 * CACHE_LINE:
            stride = _padded(stride)
        strides[dim] = stride
        stride *= cell[dim]
    return _Staging(cell, tuple(strides))


def _padded(row_bytes: int) -> int:
    """A row's length, rounded up to an odd number of cache lines. Rows of an even number compete for cache sets."""
    lines = math.ceil(row_bytes / CACHE_LINE)
    if lines % 2 == 0:
        lines += 1
    return lines * CACHE_LINE


def _bits(values: Values) -> Values:
    """The same memory as a type of NumPy's own, since only those have fast loops."""
    # Not `isbuiltin`, which differs between equal dtypes once one of them has travelled to a Ray task.
    return values if values.dtype.type.__module__ == "numpy" else values.view(f"u{values.itemsize}")


def _assign(target: Values, source: Values, arithmetic: Arithmetic = ()) -> None:
    """Copies one block, with its arithmetic and its cast. Raises CastOverflow."""
    if not arithmetic and target.dtype == source.dtype:
        _bits(target)[...] = _bits(source)
        return
    with np.errstate(all="ignore"):
        values = _computed(source, arithmetic) if arithmetic else source
        np.copyto(target, values, casting="unsafe")
        may_overflow = bool(arithmetic) or _narrows(source.dtype, target.dtype)
        if may_overflow and not all_finite(target):
            _require_no_overflow(target, source)


def _require_no_overflow(target: Values, source: Values) -> None:
    for block in _blocks(source.shape, slab_shape(source.shape, _BLOCK_BYTES // source.itemsize)):
        before, after = np.asarray(source[block]), target[block]
        overflowed = before[np.isinf(after) & np.isfinite(before)]
        if overflowed.size:
            raise CastOverflow(float(overflowed[0]))


def _computed(source: Values, arithmetic: Arithmetic) -> Values:
    """The result of the arithmetic in float32 or wider, so that the cast is the only coarse rounding."""
    values = source.astype(np.float64 if source.itemsize == 8 else np.float32)
    for operation, operand in arithmetic:
        _OPERATIONS[operation](values, values.dtype.type(operand), out=values)
    return values


@cache
def _narrows(source: DType, target: DType) -> bool:
    return float(ml_dtypes.finfo(target).max) < float(ml_dtypes.finfo(source).max)
