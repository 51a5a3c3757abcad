"""A weight with the product of its factors added, as a computed array."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from converters.core.boxes import Box, Shape
from converters.core.dtypes import Values
from converters.derive.computed import computed_array, computed_chunk, working_dtype
from converters.derive.lora.arrangement import RANK, Arrangement, Holding, flattened
from converters.derive.lora.tensors import TensorFactors, gathered
from converters.derive.lora.updates import Update
from converters.derive.operands import Operand
from converters.sources import Array, Chunk
from converters.sources.base import Shared

_FLOAT32_BYTES = 4


class _Roles(NamedTuple):
    """The dims of a weight, by what they are to its factors."""

    stacked: Shape
    inputs: Shape
    outputs: Shape


class _Factors(NamedTuple):
    # The stacked dims, the inputs and the rank.
    a: Values
    # The stacked dims, the rank and the outputs.
    b: Values


class Merger:
    """Keeps a weight's factors in memory while any chunk needs them, and the last ones until others are wanted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_use: WeakValueDictionary[str, Values] = WeakValueDictionary()
        self._last: _Factors | None = None

    def merged(self, update: Update) -> Array:
        """The weight as the training code stores it, with its update added."""
        arrangement = update.arrangement
        roles = _Roles(arrangement.stacked, arrangement.inputs, arrangement.outputs)
        load = partial(self._held, update, partial(_in_order, update))
        return _with_product(update.weight.array, update, roles, load)

    def merged_into(self, base: Array, factors: TensorFactors) -> Array:
        """A tensor that has been through the mapping already, with the update added that its factors give."""
        inputs = tuple(range(1, len(base.shape)))
        roles = _Roles((), (0,), (1,)) if factors.is_transposed else _Roles((), inputs, (0,))
        return _with_product(base, factors.update, roles, partial(self._of_tensor, factors))

    def _of_tensor(self, factors: TensorFactors) -> _Factors:
        update = factors.update
        stored = self._held(update, lambda: _Factors(update.pair.a.array.read(), update.pair.b.array.read()))
        a = gathered(factors.a, stored.a) * np.float32(update.scale)
        return _Factors(np.moveaxis(a, 0, -1), gathered(factors.b, stored.b).T)

    def _held(self, update: Update, read: Callable[[], _Factors]) -> _Factors:
        a_name, b_name = update.pair.a.array.name, update.pair.b.array.name
        with self._lock:
            a, b = self._in_use.get(a_name), self._in_use.get(b_name)
            if a is None or b is None:
                self._last = None
                a, b = self._in_use[a_name], self._in_use[b_name] = read()
            self._last = _Factors(a, b)
            return self._last


def _in_order(update: Update) -> _Factors:
    """The stored factors in float32, with their axes apart and in order, and with the scale in A."""
    arrangement, pair = update.arrangement, update.pair
    a = _reordered(pair.a.array, arrangement, arrangement.a, (*arrangement.stacked, *arrangement.inputs, RANK))
    b = _reordered(pair.b.array, arrangement, arrangement.b, (*arrangement.stacked, RANK, *arrangement.outputs))
    a *= np.float32(update.scale)
    return _Factors(a, b)


def _reordered(factor: Array, arrangement: Arrangement, holding: Holding, dims: Shape) -> Values:
    stored_dims = flattened(holding)
    values = factor.read().reshape([arrangement.size(dim) for dim in stored_dims])
    return np.ascontiguousarray(values.transpose([stored_dims.index(dim) for dim in dims]), np.float32)


def _with_product(weight: Array, update: Update, roles: _Roles, load: Callable[[], _Factors]) -> Array:
    dtype = working_dtype(weight.export_dtype)
    stored_factors = update.pair.a.array, update.pair.b.array

    def chunks() -> Sequence[Chunk]:
        for factor in stored_factors:
            factor.checked_chunks()  # So that a lost chunk shows before anything is written.
        operand = Operand(weight)
        return [
            computed_chunk(box, dtype, partial(_Merge, operand, box, roles, load), operand.chunks_in(box))
            for box in operand.boxes
            if box.size
        ]

    nbytes = update.factor_elements * _FLOAT32_BYTES
    return replace(computed_array(weight, chunks, weight.export_dtype), shared=Shared(stored_factors[0].name, nbytes))


class _Merge:
    """Computes one chunk."""

    def __init__(self, weight: Operand, box: Box, roles: _Roles, load: Callable[[], _Factors]) -> None:
        self._factors = load()
        self._weight = weight.open(box)
        self._whole = Box.whole(weight.array.shape)
        self._roles = roles

    def fill(self, block: Box, values: Values) -> None:
        self._weight.fill(block, values)
        roles = self._roles
        in_product_order = values.transpose(roles.stacked + roles.inputs + roles.outputs)
        in_product_order += self._product(block).reshape(in_product_order.shape)

    def _product(self, block: Box) -> Values:
        """The block's update, as a matrix of inputs by outputs for each layer."""
        ranges = block.within(self._whole)
        stacked, inputs, outputs = ([ranges[dim] for dim in dims] for dims in self._roles)
        layers = math.prod(block.shape[dim] for dim in self._roles.stacked)
        rank = self._factors.a.shape[-1]
        a = self._factors.a[(*stacked, *inputs)].reshape(layers, -1, rank)
        b = self._factors.b[(*stacked, slice(None), *outputs)].reshape(layers, rank, -1)
        if self._roles.outputs < self._roles.inputs:
            # Computed in the block's own order, so that adding it reads no columns.
            return np.swapaxes(b.swapaxes(1, 2) @ a.swapaxes(1, 2), 1, 2)
        product: Values = a @ b
        return product

    def close(self) -> None:
        self._weight.close()
