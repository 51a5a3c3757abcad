"""Turns bound rules into tensors and their moves."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from converters import dtypes, limits
from converters.dtypes import DType
from converters.errors import MappingError
from converters.mapping import axes
from converters.mapping.binding import Binding, Bound
from converters.mapping.matching import Matching
from converters.mapping.names import Template
from converters.mapping.spec import PART, Adjustment, Rule, Spec, at
from converters.model import Split, Tensor
from converters.moves import Arithmetic, Axis, Move, shift
from converters.text import fold_names, some


@dataclass
class Builder:
    spec: Spec
    binding: Binding
    config: Mapping[str, Any]
    adjustments: Sequence[Adjustment]
    dtype: DType | None
    _tensors: dict[str, Tensor] = field(default_factory=dict)
    # For each tensor, the array at each position that it was stacked from, and how many positions it has.
    _filled: dict[str, tuple[dict[tuple[int, ...], str], int]] = field(default_factory=dict)
    _problems: dict[str, None] = field(default_factory=dict)
    _used: set[Adjustment] = field(default_factory=set)

    def build(self, matching: Matching) -> tuple[list[Tensor], list[str]]:
        """The tensors in the order of their arrays, and what is wrong with them."""
        for bound in self.binding.bound:
            with at(bound.match.rule.where):
                for tensor in self._tensors_of(bound):
                    self._add(tensor, bound)
        for name, (filled, positions) in self._filled.items():
            if len(filled) < positions:
                self._problems[f"{name} is stacked from {positions} arrays, but {len(filled)} are there"] = None
        for template, rule in matching.expected.items():
            self._check_complete(Template(template), rule)
        for adjustment in set(self.adjustments) - self._used:
            self._problems[f"{adjustment.where}: this adjustment matches no tensor"] = None
        return list(self._tensors.values()), list(self._problems)

    def _tensors_of(self, bound: Bound) -> Iterator[Tensor]:
        match, rule, array = bound.match, bound.match.rule, bound.match.leaf.array
        stored = dict(self.binding.sizes.of(bound.fit))
        pattern = rule.axes or _unchanged(len(match.shape))
        stored |= {} if rule.axes else {name: size for (name,), size in zip(pattern.source, match.shape, strict=True)}
        lengths = {part: _whole(length(stored), length.text) for part, length in rule.parts.items()}
        stored |= {rule.parted: sum(lengths.values())} if rule.parted else {}
        stacked = match.stacked_dim
        source_steps = {
            name: (dim + (stacked is not None and dim >= stacked), step)
            for name, (dim, step) in axes.steps(pattern.source, stored).items()
        }
        unstacked = [name for name in source_steps if name in rule.target.fields]
        if len(self._tensors) + len(bound.layers) * math.prod(stored[name] for name in unstacked) > limits.ARRAYS:
            raise ValueError(f"this gives more tensors than the limit of {limits.ARRAYS:,}")
        dtype = self.dtype if self.dtype and dtypes.is_castable(array.dtype) else array.dtype
        words = self.spec.section("words")

        part_start = 0
        for part, length in lengths.items() or [("", 0)]:
            sizes = stored | self.binding.sizes.trimmed | ({rule.parted: length} if rule.parted else {})
            shape, target_steps = axes.shape(pattern.target, sizes), axes.steps(pattern.target, sizes)
            loops = {
                name: Axis(sizes[name], *source_steps[name], *steps)
                for name, steps in target_steps.items()
                if name in source_steps and sizes[name] > 1
            }
            target = _corner(len(shape), target_steps, bound.indices)
            split = self._split(rule, part, shape, target_steps)
            positions = itertools.product(enumerate(bound.layers), *(range(sizes[name]) for name in unstacked))
            for (row, layer), *numbers in positions:
                indices: dict[str, Any] = dict(zip(unstacked, numbers, strict=True))
                source = _corner(len(array.shape), source_steps, indices | {rule.parted or "": part_start})
                fields = {
                    **match.fields,
                    **{name: words[name][i] if name in words else i for name, i in indices.items()},
                }
                fields |= {
                    name: number
                    for name, number in bound.indices.items()
                    if name in self.spec.sizes and name not in words
                }
                fields |= {match.place.index: layer} if match.place else {}
                name = rule.target.fill({PART: part} | fields, match.wildcards)
                move = Move(
                    array.name,
                    source if stacked is None else shift(source, stacked, row),
                    target,
                    tuple(loops.values()),
                )
                moves = (self._adjusted(name, move, loops, bound),) if math.prod(shape) else ()
                yield Tensor(name, shape, dtype, moves, split=split)
            part_start += length

    def _split(
        self, rule: Rule, part: str, shape: tuple[int, ...], steps: Mapping[str, tuple[int, int]]
    ) -> Split | None:
        if rule.tp is None or not math.prod(shape):
            return None
        dim, unit = steps[rule.tp]
        counted_in = rule.parts[part].names[:1] if rule.tp == rule.parted else ()
        return Split(dim, shape[dim] // unit, self.spec.label(counted_in[0] if counted_in else rule.tp))

    def _adjusted(self, name: str, move: Move, loops: Mapping[str, Axis], bound: Bound) -> Move:
        for adjustment in self.adjustments:
            if not adjustment.tensors.match(name):
                continue
            self._used.add(adjustment)
            with at(adjustment.where):
                if adjustment.steps and not dtypes.is_castable(bound.match.leaf.array.dtype):
                    raise ValueError(f"{move.array} is quantized or holds integers, so it cannot be scaled")
                move = move._replace(arithmetic=move.arithmetic + self._arithmetic(adjustment))
                if adjustment.deinterleave:
                    axis = loops.get(adjustment.deinterleave)
                    if axis is None or axis.size % 2 or axis not in move.axes:
                        raise ValueError(f"{name} has no axis {adjustment.deinterleave!r} of even size to reorder")
                    move = move._replace(axes=(*(a for a in move.axes if a != axis), *_deinterleaved(axis)))
        return move

    def _arithmetic(self, adjustment: Adjustment) -> Arithmetic:
        steps = []
        for operation, operand in adjustment.steps:
            values = {name: self.binding.sizes.shared.get(name, self.config.get(name)) for name in operand.names}
            value = operand(values) if all(isinstance(v, int | float) for v in values.values()) else math.nan  # type: ignore[arg-type]
            if not abs(value) < 1e38 or (not value and operation != "add"):
                raise ValueError(f"{operand.text} is no usable number, given {values}")
            steps.append((operation, value))
        return tuple(steps)

    def _add(self, tensor: Tensor, bound: Bound) -> None:
        pattern, array = bound.match.rule.axes, bound.match.leaf.array
        stacking = [name for name in bound.indices if pattern and name in axes.names(pattern.target)]
        position = tuple(bound.indices[name] for name in stacking)
        count = math.prod(self.binding.sizes.of(bound.fit)[name] for name in stacking)
        earlier = self._tensors.setdefault(tensor.name, tensor)
        filled, positions = self._filled.setdefault(tensor.name, ({}, count))
        if earlier is not tensor:
            if position in filled or (earlier.shape, earlier.dtype, positions) != (tensor.shape, tensor.dtype, count):
                other = filled.get(position) or next(iter(filled.values()))
                problem = f"{other} and {array.name} collide: both become {tensor.name}. Rename or --ignore one"
                self._problems[problem] = None
            self._tensors[tensor.name] = replace(earlier, moves=earlier.moves + tensor.moves)
        filled[position] = array.name
        if self.spec.document.get("floats_only") and not dtypes.is_castable(array.dtype):
            problem = f"{array.name} is {dtypes.name(array.dtype)}, which means it is quantized. Save it unquantized"
            self._problems[problem] = None

    def _check_complete(self, template: Template, rule: Rule) -> None:
        sizes = self.binding.sizes.shared | self.binding.sizes.trimmed
        if not set(template.fields) <= sizes.keys():
            return
        counts = [sizes[name] for name in template.fields]
        if math.prod(counts) > limits.ARRAYS:
            raise MappingError(f"{template.text} would be more tensors than the limit of {limits.ARRAYS:,}.")
        combinations = itertools.product(*map(range, counts))
        names = (template.fill(dict(zip(template.fields, numbers, strict=True))) for numbers in combinations)
        if missing := [name for name in names if name not in self._tensors]:
            source = rule.sources[0][1].plainest.text
            self._problems[f"nothing fills {some(fold_names(missing))}: {source} is missing there"] = None


def _unchanged(rank: int) -> axes.Axes:
    side = tuple((f"#{dim}",) for dim in range(rank))
    return axes.Axes(side, side)


def _whole(size: float, text: str) -> int:
    if not 0 <= size < 2**53 or abs(size - round(size)) > 1e-6:
        raise ValueError(f"the part {text} comes to {size:g}, which is no whole number")
    return round(size)


def _corner(rank: int, steps: Mapping[str, tuple[int, int]], indices: Mapping[str, int]) -> tuple[int, ...]:
    corner = [0] * rank
    for name in indices.keys() & steps.keys():
        dim, step = steps[name]
        corner[dim] += indices[name] * step
    return tuple(corner)


def _deinterleaved(axis: Axis) -> list[Axis]:
    """The even positions first, then the odd ones."""
    half = axis.size // 2
    parity = axis._replace(size=2, target_step=half * axis.target_step)
    return [parity, axis._replace(size=half, source_step=2 * axis.source_step)] if half > 1 else [parity]
