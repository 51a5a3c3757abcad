"""The tensors that one array gives under one rule, and the moves that fill them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from converters.boxes import Shape
from converters.mapping import axes
from converters.mapping.binding import Bound
from converters.mapping.sizes import Sizes
from converters.mapping.spec import PART, Spec
from converters.model import Split
from converters.moves import Axis, Move, shift

Steps = Mapping[str, tuple[int, int]]


class Piece(NamedTuple):
    name: str
    shape: Shape
    split: Split | None
    move: Move
    # The move's axes by their names in the rule.
    axes: Mapping[str, Axis]


class Geometry:
    def __init__(self, spec: Spec, sizes: Sizes, bound: Bound) -> None:
        self._spec, self._bound, self._rule = spec, bound, bound.match.rule
        match, rule = bound.match, bound.match.rule
        stored = dict(sizes.of(bound.fit))
        if rule.axes:
            self._axes = rule.axes
        else:
            stored |= {f"#{dim}": size for dim, size in enumerate(match.shape)}
            unchanged = tuple((f"#{dim}",) for dim in range(len(match.shape)))
            self._axes = axes.Axes(unchanged, unchanged)
        self._parts = {part: _whole(length(stored), length.text) for part, length in rule.parts.items()}
        stored |= {rule.parted: sum(self._parts.values())} if rule.parted else {}
        self._source_steps = {
            name: (match.stored_dim(dim), step) for name, (dim, step) in axes.steps(self._axes.source, stored).items()
        }
        self._sizes = stored | sizes.trimmed
        self._unstacked = [name for name in self._source_steps if name in rule.target.fields]

    @property
    def count(self) -> int:
        rows = len(self._bound.layers) * max(1, len(self._parts))
        return rows * math.prod(self._sizes[name] for name in self._unstacked)

    def pieces(self) -> Iterator[Piece]:
        if self._rule.parted is None:
            yield from self._of_part("", self._sizes, {})
            return
        start = 0
        for part, length in self._parts.items():
            yield from self._of_part(part, self._sizes | {self._rule.parted: length}, {self._rule.parted: start})
            start += length

    def _of_part(self, part: str, sizes: Mapping[str, int], origin: Mapping[str, int]) -> Iterator[Piece]:
        match, array = self._bound.match, self._bound.match.leaf.array
        shape, target_steps = axes.shape(self._axes.target, sizes), axes.steps(self._axes.target, sizes)
        loops = {
            name: Axis(sizes[name], *self._source_steps[name], *steps)
            for name, steps in target_steps.items()
            if name in self._source_steps and sizes[name] > 1
        }
        target, split = _corner(len(shape), target_steps, self._bound.indices), self._split(part, shape, target_steps)
        for row, layer in enumerate(self._bound.layers):
            for numbers in itertools.product(*(range(sizes[name]) for name in self._unstacked)):
                indices = dict(zip(self._unstacked, numbers, strict=True))
                source = _corner(len(array.shape), self._source_steps, {**indices, **origin})
                source = source if match.stacked_dim is None else shift(source, match.stacked_dim, row)
                move = Move(array.name, source, target, tuple(loops.values()))
                yield Piece(self._name(part, layer, indices), shape, split, move, loops)

    def _name(self, part: str, layer: int, unstacked: Mapping[str, int]) -> str:
        match, words = self._bound.match, self._spec.section("words")
        # An index that is not among the model's sizes keeps its spelling, leading zeros and all.
        numbers = {name: number for name, number in self._bound.indices.items() if name in self._spec.sizes}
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
