"""The tensors that one array gives under one rule, and the moves that fill them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.core.moves import Axis, Move, shift
from converters.core.tensors import Split
from converters.mapping.language import axes
from converters.mapping.language.spec import PART, Spec
from converters.mapping.resolve.binding import Bound
from converters.mapping.resolve.sizes import Sizes

Steps = Mapping[str, tuple[int, int]]


class Piece(NamedTuple):
    name: str
    shape: Shape
    split: Split | None
    move: Move
    # The move's axes by their names in the rule.
    axes: Mapping[str, Axis]


class _Part(NamedTuple):
    name: str
    # Where it starts along the axis that is cut into parts.
    origin: Mapping[str, int]
    shape: Shape
    steps: Steps
    loops: Mapping[str, Axis]
    split: Split | None


class Geometry:
    """Serves all the arrays that share the given one's rule, place and shape."""

    def __init__(self, spec: Spec, sizes: Sizes, example: Bound) -> None:
        match, rule = example.match, example.match.rule
        self._spec, self._rule, self._words = spec, rule, spec.section("words")
        stored = dict(sizes.of(example.fit))
        if rule.axes:
            self._axes = rule.axes
        else:
            stored |= {f"#{dim}": size for dim, size in enumerate(match.shape)}
            unchanged = tuple((f"#{dim}",) for dim in range(len(match.shape)))
            self._axes = axes.Axes(unchanged, unchanged)
        lengths = {part: _whole(length(stored), length.text) for part, length in rule.parts.items()}
        stored |= {rule.parted: sum(lengths.values())} if rule.parted else {}
        self._source_steps = {
            name: (match.stored_dim(dim), step) for name, (dim, step) in axes.steps(self._axes.source, stored).items()
        }
        kept = stored | sizes.trimmed
        self._unstacked = {name: kept[name] for name in self._source_steps if name in rule.target.fields}
        if rule.parted is None:
            self._parts = [self._part("", kept, {})]
        else:
            starts = itertools.accumulate(lengths.values(), initial=0)
            self._parts = [
                self._part(part, kept | {rule.parted: length}, {rule.parted: start})
                for (part, length), start in zip(lengths.items(), starts, strict=False)
            ]
        self.tensors_per_layer = len(self._parts) * math.prod(self._unstacked.values())

    def _part(self, name: str, sizes: Mapping[str, int], origin: Mapping[str, int]) -> _Part:
        shape, steps = axes.shape(self._axes.target, sizes), axes.steps(self._axes.target, sizes)
        loops = {
            axis: Axis(sizes[axis], *self._source_steps[axis], *step)
            for axis, step in steps.items()
            if axis in self._source_steps and sizes[axis] > 1
        }
        return _Part(name, origin, shape, steps, loops, self._split(name, shape, steps))

    def pieces(self, bound: Bound) -> Iterator[Piece]:
        array, stacked_dim = bound.match.leaf.array, bound.match.stacked_dim
        for part in self._parts:
            target, loops = _corner(len(part.shape), part.steps, bound.indices), tuple(part.loops.values())
            for row, layer in enumerate(bound.layers):
                for indices in axes.positions(self._unstacked.keys(), self._unstacked):
                    source = _corner(len(array.shape), self._source_steps, {**indices, **part.origin})
                    source = source if stacked_dim is None else shift(source, stacked_dim, row)
                    name = self._name(bound, part.name, layer, indices)
                    yield Piece(name, part.shape, part.split, Move(array.name, source, target, loops), part.loops)

    def _name(self, bound: Bound, part: str, layer: int, unstacked: Mapping[str, int]) -> str:
        match, words = bound.match, self._words
        # An index that is not among the model's sizes keeps its spelling, leading zeros and all.
        numbers = {name: number for name, number in bound.indices.items() if name in self._spec.sizes}
        fields: dict[str, object] = {PART: part, **match.fields}
        fields |= {name: words[name][at] if name in words else at for name, at in {**numbers, **unstacked}.items()}
        fields |= {match.place.index: layer} if match.place else {}
        return self._rule.target.fill(fields, match.wildcards)

    def _split(self, part: str, shape: Shape, steps: Steps) -> Split | None:
        rule = self._rule
        if rule.tp is None or not math.prod(shape):
            return None
        dim, unit = steps[rule.tp]
        counted_in = rule.parts[part].names[:1] if rule.tp == rule.parted else ()
        return Split(dim, shape[dim] // unit, self._spec.label(counted_in[0] if counted_in else rule.tp))


def _whole(size: float, text: str) -> int:
    if not 0 <= size < 2**53 or abs(size - round(size)) > 1e-6:
        raise ValueError(f"the part {text} comes to {size:g}, which is no whole number")
    return round(size)


def _corner(rank: int, steps: Steps, indices: Mapping[str, int]) -> Shape:
    corner = [0] * rank
    for name in indices.keys() & steps.keys():
        dim, step = steps[name]
        corner[dim] += indices[name] * step
    return tuple(corner)
