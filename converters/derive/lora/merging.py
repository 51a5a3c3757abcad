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
from converters.derive.lora.tensors import NoProduct, TensorFactors, TunedTensor, add_moved, factors_of, gathered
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

    @classmethod
    def of(cls, update: Update) -> "_Roles":
        arrangement = update.arrangement
        return cls(arrangement.stacked, arrangement.inputs, arrangement.outputs)


class _Factors(NamedTuple):
    # The stacked dims, the inputs and the rank.
    a: Values
    # The stacked dims, the rank and the outputs.
    b: Values


_Reader = Callable[[Update], _Factors]
# Adds the update of a block to its values.
_Adder = Callable[[Box, Values], None]


class Merger:
    """Keeps a weight's factors in memory while any chunk needs them, and the last ones until others are wanted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By a factor's name, and by the function that has read it.
        self._in_use: WeakValueDictionary[tuple[str, _Reader], Values] = WeakValueDictionary()
        self._last: list[_Factors] = []

    def merged(self, update: Update) -> Array:
        """The weight as the training code stores it, with its update added."""

        def load() -> _Adder:
            (factors,) = self._held([update], _in_order)
            return partial(_add_product, factors, _Roles.of(update))

        return _with_updates(update.weight.array, [update], load)

    def merged_into(self, base: Array, tuned: TunedTensor) -> Array:
        """A tensor that has been through the mapping already, with the updates of its weights added."""
        try:
            factors = factors_of(tuned.tensor, tuned.updates[0], None)
        except NoProduct:
            return _with_updates(base, tuned.updates, partial(self._through_moves, tuned))
        return _with_updates(base, tuned.updates, partial(self._as_one_product, factors))

    def _as_one_product(self, factors: TensorFactors) -> _Adder:
        """The usual case and the fast one: the factors go through the mapping, and not their far larger product."""
        (stored,) = self._held([factors.update], _as_stored)
        a = gathered(factors.a, stored.a) * np.float32(factors.update.scale)
        of_tensor = _Factors(np.moveaxis(a, 0, -1), gathered(factors.b, stored.b).T)
        inputs = tuple(range(1, len(factors.tensor.shape)))
        roles = _Roles((), (0,), (1,)) if factors.is_transposed else _Roles((), inputs, (0,))
        return partial(_add_product, of_tensor, roles)

    def _through_moves(self, tuned: TunedTensor) -> _Adder:
        """For any other tensor, such as one of many experts: the products go through the mapping."""
        all_factors = self._held(tuned.updates, _in_order)

        def add(block: Box, values: Values) -> None:
            for update, factors in zip(tuned.updates, all_factors, strict=True):
                for move in tuned.moves_into(block, update):
                    product = np.zeros(move.source_box.shape, np.float32)
                    _add_product(factors, _Roles.of(update), move.source_box, product)
                    add_moved(move, product, block, values)

        return add

    def _held(self, updates: Sequence[Update], read: _Reader) -> list[_Factors]:
        with self._lock:
            held = []
            for update in updates:
                a_key, b_key = (update.pair.a.array.name, read), (update.pair.b.array.name, read)
                a, b = self._in_use.get(a_key), self._in_use.get(b_key)
                if a is None or b is None:
                    self._last = []
                    a, b = self._in_use[a_key], self._in_use[b_key] = read(update)
                held.append(_Factors(a, b))
            self._last = held
            return held


def _as_stored(update: Update) -> _Factors:
    return _Factors(update.pair.a.array.read(), update.pair.b.array.read())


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


def _with_updates(weight: Array, updates: Sequence[Update], load: Callable[[], _Adder]) -> Array:
    dtype = working_dtype(weight.export_dtype)
    stored_factors = [factor.array for update in updates for factor in (update.pair.a, update.pair.b)]

    def chunks() -> Sequence[Chunk]:
        for factor in stored_factors:
            factor.checked_chunks()  # So that a lost chunk shows before anything is written.
        operand = Operand(weight)
        return [
            computed_chunk(box, dtype, partial(_Merge, operand, box, load), operand.chunks_in(box))
            for box in operand.boxes
            if box.size
        ]

    nbytes = sum(update.factor_elements for update in updates) * _FLOAT32_BYTES
    return replace(computed_array(weight, chunks, weight.export_dtype), shared=Shared(stored_factors[0].name, nbytes))


class _Merge:
    """Computes one chunk."""

    def __init__(self, weight: Operand, box: Box, load: Callable[[], _Adder]) -> None:
        self._add = load()
        self._weight = weight.open(box)

    def fill(self, block: Box, values: Values) -> None:
        self._weight.fill(block, values)
        self._add(block, values)

    def close(self) -> None:
        self._weight.close()


def _add_product(factors: _Factors, roles: _Roles, block: Box, values: Values) -> None:
    in_product_order = values.transpose(roles.stacked + roles.inputs + roles.outputs)
    in_product_order += _product(factors, roles, block).reshape(in_product_order.shape)


def _product(factors: _Factors, roles: _Roles, block: Box) -> Values:
    """The block's update, as a matrix of inputs by outputs for each layer."""
    ranges = [slice(start, start + size) for start, size in zip(block.start, block.shape, strict=True)]
    stacked, inputs, outputs = ([ranges[dim] for dim in dims] for dims in roles)
    layers = math.prod(block.shape[dim] for dim in roles.stacked)
    rank = factors.a.shape[-1]
    a = factors.a[(*stacked, *inputs)].reshape(layers, -1, rank)
    b = factors.b[(*stacked, slice(None), *outputs)].reshape(layers, rank, -1)
    if roles.outputs < roles.inputs:
        # Computed in the block's own order, so that adding it reads no columns.
        return np.swapaxes(b.swapaxes(1, 2) @ a.swapaxes(1, 2), 1, 2)
    product: Values = a @ b
    return product
