"""A weight with the product of its factors added, as a computed array."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from converters.core.boxes import Box
from converters.core.dtypes import Values
from converters.derive.computed import computed_array, computed_chunk, working_dtype
from converters.derive.lora.arrangement import RANK, Arrangement, Holding, flattened
from converters.derive.lora.updates import Update
from converters.derive.operands import Operand
from converters.sources import Array, Chunk

# A factor as it is stored, and once more as float32 while it is brought into order.
_BYTES_PER_FACTOR_ELEMENT = 8


class Factors(NamedTuple):
    """In float32, with A scaled. A has the stacked dims, the inputs and the rank; B those, the rank and the outputs."""

    a: Values
    b: Values


class Shelf:
    """Keeps factors in memory while any chunk needs them, and the last ones until others are wanted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_use: WeakValueDictionary[str, Values] = WeakValueDictionary()
        self._last: tuple[Values, ...] = ()

    def take(self, update: Update, prepare: Callable[[Array, Holding], Values]) -> Factors:
        """The update's two factors. `prepare` reads one that is not in memory."""
        arrangement = update.arrangement
        with self._lock:
            a, b = (self._in_use.get(half.array.name) for half in (update.pair.a, update.pair.b))
            self._last = ()
            if a is None or b is None:
                a = self._in_use[update.pair.a.array.name] = prepare(update.pair.a.array, arrangement.a)
                b = self._in_use[update.pair.b.array.name] = prepare(update.pair.b.array, arrangement.b)
            self._last = a, b
        return Factors(a, b)


def merged(update: Update, shelf: Shelf) -> Array:
    """The update's weight, with the update added."""
    return with_product(update.weight.array, update, update.arrangement, partial(_ordered_factors, update, shelf))


def with_product(weight: Array, update: Update, arrangement: Arrangement, load: Callable[[], Factors]) -> Array:
    """The weight plus a product, for which `load` reads the update's factors."""
    dtype = working_dtype(weight.export_dtype)

    def chunks() -> Sequence[Chunk]:
        for half in (update.pair.a, update.pair.b):
            half.array.checked_chunks()  # A lost chunk shows before anything is written.
        operand = Operand(weight)
        return [
            computed_chunk(box, dtype, partial(_Merge, operand, box, arrangement, load), operand.chunks_in(box))
            for box in operand.boxes
            if box.size
        ]

    array = computed_array(weight, chunks, weight.export_dtype)
    return replace(array, shared_memory=update.factor_elements * _BYTES_PER_FACTOR_ELEMENT)


def _ordered_factors(update: Update, shelf: Shelf) -> Factors:
    arrangement = update.arrangement

    def prepare(array: Array, holding: Holding) -> Values:
        is_a = array is update.pair.a.array
        stored_dims = flattened(holding)
        inner_dims = (*arrangement.inputs, RANK) if is_a else (RANK, *arrangement.outputs)
        order = [stored_dims.index(dim) for dim in (*arrangement.stacked, *inner_dims)]
        values = array.read().reshape([arrangement.size(dim) for dim in stored_dims])
        ordered = np.ascontiguousarray(values.transpose(order), np.float32)
        if is_a:
            ordered *= np.float32(update.scale)
        return ordered

    return shelf.take(update, prepare)


class _Merge:
    def __init__(self, weight: Operand, box: Box, arrangement: Arrangement, load: Callable[[], Factors]) -> None:
        self._factors = load()
        self._weight = weight.open(box)
        self._arrangement = arrangement
        self._product_dims = (*arrangement.stacked, *arrangement.inputs, *arrangement.outputs)

    def fill(self, block: Box, values: Values) -> None:
        self._weight.fill(block, values)
        in_product_order = values.transpose(self._product_dims)
        in_product_order += self._product(block).reshape(in_product_order.shape)

    def _product(self, block: Box) -> Values:
        arrangement = self._arrangement
        ranges = block.within(Box.whole(arrangement.shape))
        stacked, inputs, outputs = (
            [ranges[dim] for dim in dims] for dims in (arrangement.stacked, arrangement.inputs, arrangement.outputs)
        )
        layers = math.prod(block.shape[dim] for dim in arrangement.stacked)
        a = self._factors.a[(*stacked, *inputs)].reshape(layers, -1, arrangement.rank)
        b = self._factors.b[(*stacked, slice(None), *outputs)].reshape(layers, arrangement.rank, -1)
        product: Values = a @ b
        return product

    def close(self) -> None:
        self._weight.close()
