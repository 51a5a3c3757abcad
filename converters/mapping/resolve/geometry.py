"""The tensors that one array gives under one rule, and the moves that fill them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from converters.core.boxes import Box, Shape
from converters.core.moves import Axis, Move, shift
from converters.core.tensors import Fill, Split
from converters.mapping.language.axes import Axes, Side, Stride, positions
from converters.mapping.language.expressions import Expression
from converters.mapping.language.spec import PART, JoinedPart, Spec, parts_by_tensor
from converters.mapping.language.stacks import Place
from converters.mapping.resolve.equations import LARGEST_SIZE, ROUNDING
from converters.mapping.resolve.layers import Bound, Row
from converters.mapping.resolve.sizes import Sizes


@dataclass(frozen=True, eq=False)
class Form:
    """What the tensors from one part of an array have in common, whichever layer or expert they are."""

    part: str
    # Where the part starts along the axis that is cut into parts.
    origin: Mapping[str, int]
    # Where the first element lands, along the axes that are flipped or joined.
    target_origin: Mapping[str, int]
    shape: Shape
    strides: Mapping[str, Stride]
    # The loops of the move, by the names of the rule's axes.
    loops: Mapping[str, Axis]
    split: Split | None
    fills: tuple[Fill, ...]
    # How many of the array's parts make up the tensor, and which of them this is.
    parts_joined: int = 1
    position_in_join: int = 0

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The loops, as one tuple that all the moves share."""
        return tuple(self.loops.values())

    @property
    def is_transposed(self) -> bool:
        """Whether the axes come in another order in the tensor than in the array."""
        as_stored = sorted(self.loops.values(), key=lambda axis: (axis.source_dim, -axis.source_step))
        as_written = sorted(self.loops.values(), key=lambda axis: (axis.target_dim, -abs(axis.target_step)))
        return as_stored != as_written


class Piece(NamedTuple):
    """What one array gives to one tensor."""

    name: str
    form: Form
    move: Move


class _Start(NamedTuple):
    """Where one tensor begins in the first layer of an array."""

    # Its position along the stored axes that go into its name.
    unstacked: Mapping[str, int]
    source: Shape


class Geometry:
    """Serves all the arrays that share the example's rule, place and shape."""

    def __init__(self, spec: Spec, sizes: Sizes, example: Bound) -> None:
        match, rule = example.match, example.match.rule
        self._spec, self._rule = spec, rule
        self._axes = rule.axes or _unchanged(len(match.layer_shape))
        stored = dict(sizes.of(example.fit))
        if rule.axes is None:
            stored |= dict(zip(self._axes.source.names, match.layer_shape, strict=True))
        part_lengths = {part: part_length(length, stored) for part, length in rule.parts.items()}
        if rule.parts_axis:
            stored[rule.parts_axis] = sum(part_lengths.values())

        strides = self._axes.source.strides(stored)
        self._source_strides = {axis: Stride(match.stored_dim(dim), step) for axis, (dim, step) in strides.items()}
        written = stored | sizes.trimmed
        # The stored axes that go into the tensor's name.
        self._unstacked = {axis: written[axis] for axis in strides if axis in rule.target.fields}
        self._renumbered = [axis for axis in rule.target.fields if axis in spec.numbering and axis not in spec.words]
        self._forms = list(self._make_forms(written, part_lengths))
        self._starts_by_form: dict[Form, list[_Start]] = {}
        self.tensors_per_layer = len(self._forms) * math.prod(self._unstacked.values())

    def _make_forms(self, sizes: dict[str, int], part_lengths: Mapping[str, int]) -> Iterator[Form]:
        axis = self._rule.parts_axis
        if axis is None:
            yield self._form("", sizes, {})
            return
        runs = _runs(part_lengths)
        for name, parts in parts_by_tensor(runs, self._rule.joined_parts).items():
            forms = [self._form(name, sizes | {axis: len(runs[part])}, {axis: runs[part].start}) for part in parts]
            yield from _end_to_end(forms, axis) if name in self._rule.joined_parts else forms

    def _form(self, part: str, sizes: Mapping[str, int], origin: Mapping[str, int]) -> Form:
        join, flip = self._rule.join, self._rule.flip
        target_origin = {axis: sizes[axis] - 1 for axis in flip}
        tensor_sizes = dict(sizes)
        runs: dict[str, range] = {}
        if join:
            runs = _runs({name: part_length(length, sizes) for name, length in join.lengths.items()})
            tensor_sizes[join.axis] = sum(map(len, runs.values()))
            target_origin[join.axis] = target_origin.get(join.axis, 0) + runs[join.part].start
        shape, strides = self._axes.target.shape(tensor_sizes), self._axes.target.strides(tensor_sizes)
        loops = {}
        for axis, target in strides.items():
            source = self._source_strides.get(axis)
            if source is not None and sizes[axis] > 1:
                step = -target.step if axis in flip else target.step
                loops[axis] = Axis(sizes[axis], source.dim, source.step, target.dim, step)
        fills = tuple(_fills(join, runs, shape, strides[join.axis])) if join else ()
        return Form(part, origin, target_origin, shape, strides, loops, self._split(part, shape, strides), fills)

    def _split(self, part: str, shape: Shape, strides: Mapping[str, Stride]) -> Split | None:
        axis = self._rule.tp
        if axis is None or not math.prod(shape):
            return None
        dim, unit = strides[axis]
        blocks = math.prod(len(self._spec.words[outer]) for outer in self._rule.axes_around_tp)
        # A part is counted in the size that its length names, such as the KV heads.
        if axis == self._rule.parts_axis and self._rule.parts[part].names:
            axis = self._rule.parts[part].names[0]
        return Split(dim, shape[dim] // unit // blocks, self._spec.label(axis), blocks)

    def pieces(self, bound: Bound) -> Iterator[Piece]:
        array, place = bound.match.weight.array, bound.match.place
        for form in self._forms:
            target = _corner(len(form.shape), form.strides, {**bound.indices, **form.target_origin})
            starts = self._starts(form, len(array.shape))
            for row in bound.layers.rows():
                for unstacked, start in starts:
                    source = _in_row(start, place, row) if place else start
                    name = self._name(bound, form.part, row.layer, unstacked)
                    yield Piece(name, form, Move(array.name, source, target, form.axes))

    def _starts(self, form: Form, rank: int) -> list[_Start]:
        if form not in self._starts_by_form:
            self._starts_by_form[form] = [
                _Start(unstacked, _corner(rank, self._source_strides, {**unstacked, **form.origin}))
                for unstacked in positions(self._unstacked.keys(), self._unstacked)
            ]
        return self._starts_by_form[form]

    def _name(self, bound: Bound, part: str, layer: int, unstacked: Mapping[str, int]) -> str:
        match, words = bound.match, self._spec.words
        # An index that is not among the model's sizes keeps its spelling, leading zeros and all.
        fields: dict[str, object] = {PART: part, **match.captures.fields}
        for axis, number in (*bound.indices.items(), *unstacked.items()):
            if axis in self._spec.sizes or axis in unstacked:
                fields[axis] = words[axis][number] if axis in words else number
        if match.place:
            fields[match.place.index] = layer
        for axis in self._renumbered:
            fields[axis] = self._renumber(axis, int(str(fields[axis])))
        return self._rule.target.fill(fields, match.captures.wildcards)

    def _renumber(self, axis: str, number: int) -> str:
        texts = self._spec.numbering[axis]
        if number not in texts:
            raise ValueError(f"`numbering` does not say what {axis} = {number} is called")
        return texts[number]


def _in_row(start: Shape, place: Place, row: Row) -> Shape:
    """From an element of an array's first layer to the same element of another."""
    if place.dim is not None:
        start = shift(start, place.dim, row.position)
    if place.slot_dim is not None:
        start = shift(start, place.slot_dim, row.slot)
    return start


def _end_to_end(forms: Sequence[Form], axis: str) -> Iterator[Form]:
    """Makes the forms of several parts fill one tensor, along the whole dimension that holds the cut axis."""
    dim, step = forms[0].strides[axis]
    first = forms[0].shape
    shape = (*first[:dim], sum(form.shape[dim] for form in forms), *first[dim + 1 :])
    start = 0
    for position, form in enumerate(forms):
        origin = {**form.target_origin, axis: form.target_origin.get(axis, 0) + start // max(step, 1)}
        yield replace(form, shape=shape, target_origin=origin, parts_joined=len(forms), position_in_join=position)
        start += form.shape[dim]


def _unchanged(rank: int) -> Axes:
    """The axes of a plain copy, under names that no mapping can have."""
    side = Side(tuple((f"#{dim}",) for dim in range(rank)))
    return Axes(side, side)


def _runs(lengths: Mapping[str, int]) -> dict[str, range]:
    """Where each part lies, if they are put end to end."""
    runs, start = {}, 0
    for part, length in lengths.items():
        runs[part] = range(start, start + length)
        start += length
    return runs


def _fills(join: JoinedPart, runs: Mapping[str, range], shape: Shape, stride: Stride) -> Iterator[Fill]:
    for part, value in join.fills.items():
        box = Box.whole(shape).along(stride.dim, runs[part].start * stride.step, len(runs[part]) * stride.step)
        if box.size:
            yield Fill(box, value)


def part_length(part: Expression, sizes: Mapping[str, int]) -> int:
    for name in part.names:
        if name not in sizes:
            raise ValueError(f"no shape shows {name}, which the length of a part needs. Give it in `sizes`")
    length = part(sizes)
    if not 0 <= length < LARGEST_SIZE or abs(length - round(length)) > ROUNDING:
        raise ValueError(f"the part {part.text} comes to {length:g}, which is no whole number")
    return round(length)


def _corner(rank: int, strides: Mapping[str, Stride], indices: Mapping[str, int]) -> Shape:
    """The element that the given positions along some axes lead to."""
    corner = [0] * rank
    for axis, index in indices.items():
        if axis in strides:
            dim, step = strides[axis]
            corner[dim] += index * step
    return tuple(corner)
