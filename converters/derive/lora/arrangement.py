"""Works out from shapes which axes of a weight each of its two factors has.

A has the input axes and then the rank. B has the rank and then the output axes. Either may have its axes flattened
into one. The axes of stacked layers are in both, at the same index as in the weight. A norm's scale, which qwix
tunes if an einsum applies it, has no output axes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from converters.core.boxes import Shape
from converters.derive.lora.conventions import InputAxes

# Stands for the rank among the numbers of a weight's dims.
RANK = -1
_MOST_STACKED, _MOST_DIMS = 2, 8

# For each dim of a factor, the dims of the weight that it holds.
Holding = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Arrangement:
    # The weight's.
    shape: Shape
    rank: int
    # The weight's dims, by their roles.
    stacked: Shape
    inputs: Shape
    outputs: Shape
    a: Holding
    b: Holding

    def size(self, dim: int) -> int:
        return self.rank if dim == RANK else self.shape[dim]

    def shape_of(self, factor: Holding) -> Shape:
        return tuple(math.prod(map(self.size, dims)) for dims in factor)

    @property
    def has_leading_inputs(self) -> bool:
        return self.inputs + self.outputs == tuple(sorted(self.inputs + self.outputs))

    def takes(self, axes: InputAxes) -> bool:
        """Whether the input is on the leading axes, or ends on the one with this index."""
        return self.has_leading_inputs if axes == "leading" else self.inputs[-1] == len(self.shape) + axes

    @property
    def meaning(self) -> tuple[Shape, Shape]:
        """The same for two arrangements that give the same product."""
        a, b = ([dim for dims in factor for dim in dims if self.size(dim) > 1] for factor in (self.a, self.b))
        return tuple(a), tuple(b)


@lru_cache(maxsize=256)
def fitting(shape: Shape, a: Shape, b: Shape) -> tuple[Arrangement, ...]:
    """Every arrangement that gives a weight of this shape factors of those shapes."""
    if len(shape) > _MOST_DIMS:
        return ()
    all_stacked = stacked_dims(a, b, may_be_vector=True)
    arrangements = (each for stacked in all_stacked for each in _with_stacked(shape, a[-1], stacked))
    return tuple(each for each in arrangements if each.shape_of(each.a) == a and each.shape_of(each.b) == b)


def stacked_dims(a: Shape, b: Shape, may_be_vector: bool) -> Iterator[Shape]:
    """The sets of dims that could hold layers, going by the factors alone. The empty set may be among them."""
    shared = [dim for dim in range(min(len(a) - 1, len(b), _MOST_DIMS)) if a[dim] == b[dim]]
    for count in range(_MOST_STACKED + 1):
        for stacked in itertools.combinations(shared, count):
            a_rest, b_rest = _without(a, stacked), _without(b, stacked)
            is_matrix = len(a_rest) > 1 and len(b_rest) > 1 and len(b) - 1 not in stacked
            is_vector = may_be_vector and (len(a_rest), len(b_rest)) == (2, 1)
            if (is_matrix or is_vector) and a_rest[-1] == b_rest[0] > 0:
                yield stacked


def of_product(a: Shape, b: Shape, stacked: Shape) -> Arrangement:
    """The arrangement for a weight that has A's axes and then B's, as they are stored."""
    inputs, outputs = _without(a, stacked)[:-1], _without(b, stacked)[1:]
    sizes = [*inputs, *outputs]
    for dim in stacked:
        sizes.insert(dim, a[dim])
    dims = _without(tuple(range(len(sizes))), stacked)
    input_dims, output_dims = dims[: len(inputs)], dims[len(inputs) :]
    return _arrangement(tuple(sizes), a[-1], stacked, _apart(input_dims), _apart(output_dims))


def _with_stacked(shape: Shape, rank: int, stacked: Shape) -> Iterator[Arrangement]:
    if any(dim >= len(shape) for dim in stacked):
        return
    dims = _without(tuple(range(len(shape))), stacked)
    if len(dims) == 1:
        yield _arrangement(shape, rank, stacked, _apart(dims), ())
    for count in range(1, len(dims)):
        for inputs in itertools.combinations(dims, count):
            outputs = tuple(dim for dim in dims if dim not in inputs)
            yield _arrangement(shape, rank, stacked, _apart(inputs), _apart(outputs))
        # Axes are flattened for a matrix product, whose kernel has its inputs first.
        inputs, outputs = dims[:count], dims[count:]
        yield _arrangement(shape, rank, stacked, (inputs,), (outputs,))


def _arrangement(shape: Shape, rank: int, stacked: Shape, inputs: Holding, outputs: Holding) -> Arrangement:
    a, b = [*inputs, (RANK,)], [(RANK,), *outputs]
    for dim in stacked:
        a.insert(dim, (dim,))
        b.insert(dim, (dim,))
    return Arrangement(shape, rank, stacked, flattened(inputs), flattened(outputs), tuple(a), tuple(b))


def flattened(holding: Holding) -> Shape:
    return tuple(dim for dims in holding for dim in dims)


def _apart(dims: Sequence[int]) -> Holding:
    return tuple((dim,) for dim in dims)


def _without(values: Shape, positions: Shape) -> Shape:
    return tuple(value for position, value in enumerate(values) if position not in positions)
