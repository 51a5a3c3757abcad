"""Collects a model's tensors, and accounts for them: each that must be there is, and is filled exactly once."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.core.tensors import Tensor
from converters.errors import MappingError
from converters.mapping.language.axes import positions
from converters.mapping.language.names import Template
from converters.mapping.language.spec import Adjustment, Rule
from converters.mapping.language.yaml_file import at
from converters.mapping.resolve import uncast
from converters.mapping.resolve.adjustments import Adjuster
from converters.mapping.resolve.binding import Binding
from converters.mapping.resolve.derivations import Derivation, Method
from converters.mapping.resolve.equations import Fit
from converters.mapping.resolve.geometry import Form, Geometry, Piece
from converters.mapping.resolve.layer_kinds import LayerKinds
from converters.mapping.resolve.layers import Bound
from converters.mapping.resolve.matching import Matching
from converters.sources import Array
from converters.support import limits, memory
from converters.support.text import some_names

# What a tensor and its move take while they are collected.
_BYTES_PER_PIECE = 900


@dataclass(frozen=True)
class ModelTensors:
    # In the order of their arrays.
    tensors: list[Tensor] = field(default_factory=list)
    derivations: list[Derivation] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Draft:
    """A tensor that is being filled. It needs several arrays if its rule stacks them along some axes."""

    form: Form
    dtype: DType
    method: Method
    arrays_needed: int
    # The array at each position along those axes.
    arrays: dict[Shape, str] = field(default_factory=dict)
    moves: list[Move] = field(default_factory=list)


def collect(
    matching: Matching, binding: Binding, kinds: LayerKinds, adjuster: Adjuster, dtype: DType | None
) -> ModelTensors:
    collector = _Collector(matching, binding, adjuster, dtype)
    collector.require_room(binding.bound)
    for rule, arrays in itertools.groupby(binding.bound, key=lambda array: array.match.rule):
        with at(rule.where):
            for array in arrays:
                collector.take(array)
    return collector.finish(kinds)


def require_room_for_tensors(count: int, already: int) -> None:
    """Refuses further tensors before they are built. Raises ValueError if there would be too many."""
    if already + count > limits.ARRAYS:
        raise ValueError(f"this gives more tensors than the limit of {limits.ARRAYS:,}")
    memory.require(count * _BYTES_PER_PIECE)


class _Collector:
    def __init__(self, matching: Matching, binding: Binding, adjuster: Adjuster, dtype: DType | None) -> None:
        self._matching, self._spec, self._sizes = matching, matching.spec, binding.sizes
        self._adjuster, self._dtype = adjuster, dtype
        self._geometries: dict[Fit, Geometry] = {}
        self._methods: dict[object, Method] = {}
        self._drafts: dict[str, _Draft] = {}
        self._problems: list[str] = []

    def require_room(self, arrays: Sequence[Bound]) -> None:
        """Refuses a plan that is too large, before any of it is built."""
        pieces = 0
        for bound in arrays:
            pieces += bound.layers.total * self._geometry(bound).tensors_per_layer
            if pieces > limits.ARRAYS:
                with at(bound.match.rule.where):
                    raise ValueError(f"this gives more tensors than the limit of {limits.ARRAYS:,}")
        memory.expect(pieces * memory.BYTES_PER_TENSOR)
        memory.require(pieces * _BYTES_PER_PIECE)

    def take(self, bound: Bound) -> None:
        """Adds all that one array gives."""
        array, rule, geometry = bound.match.weight.array, bound.match.rule, self._geometry(bound)
        is_float = dtypes.is_castable(array.dtype)
        if self._spec.floats_only and not is_float:
            self._problems.append(
                f"{array.name} is {dtypes.name(array.dtype)}, so it is quantized. Save it unquantized"
            )
        position: Shape = ()
        arrays_needed = 1
        for axis, index in bound.indices.items():
            if axis in rule.written_axes:
                size = self._sizes.of(bound.fit)[axis]
                if index >= size:
                    self._problems.append(f"{array.name} is number {index} along {axis}, which has the size {size}")
                position += (index,)
                arrays_needed *= size
        if rule.join:
            position += (list(rule.join.lengths).index(rule.join.part),)
            arrays_needed *= len(rule.join.lengths) - len(rule.join.fills)

        for piece in geometry.pieces(bound):
            adjustments = self._adjuster.reaching(piece.name, rule)
            moves = self._adjuster.apply(piece, rule, adjustments)
            if not is_float and any(move.arithmetic for move in moves):
                self._problems.append(f"{array.name} is {dtypes.name(array.dtype)}, which cannot be scaled or offset")
            method = self._method(bound, piece.form, adjustments)
            dtype = self._dtype_of(piece.name, array)
            draft = _Draft(piece.form, dtype, method, arrays_needed * piece.form.parts_joined)
            self._add(piece, moves, (*position, piece.form.position_in_join) if rule.joined_parts else position, draft)

    def _dtype_of(self, tensor: str, array: Array) -> DType:
        if self._dtype is None or not dtypes.is_castable(array.dtype):
            return array.export_dtype
        if uncast.applies_to(self._spec) and uncast.would_be_spoilt(tensor, array.export_dtype, self._dtype):
            return array.export_dtype
        return self._dtype

    def _geometry(self, bound: Bound) -> Geometry:
        if bound.fit not in self._geometries:
            with at(bound.match.rule.where):
                self._geometries[bound.fit] = Geometry(self._spec, self._sizes, bound)
        return self._geometries[bound.fit]

    def _method(self, bound: Bound, form: Form, adjustments: tuple[Adjustment, ...]) -> Method:
        key = form, adjustments, bound.layers.total
        if key not in self._methods:
            self._methods[key] = Method.of(bound, form, adjustments)
        return self._methods[key]

    def _add(self, piece: Piece, moves: Sequence[Move], position: Shape, fresh: _Draft) -> None:
        array = piece.move.array
        draft = self._drafts.setdefault(piece.name, fresh)
        if draft is not fresh and (position in draft.arrays or not _are_alike(draft, fresh)):
            other = draft.arrays.get(position) or next(iter(draft.arrays.values()))
            if position not in draft.arrays and draft.dtype != fresh.dtype:
                self._problems.append(f"{other} and {array} make up {piece.name}, but differ in dtype. Give --dtype")
            else:
                self._problems.append(f"{other} and {array} collide: both become {piece.name}. Rename or --ignore one")
        draft.arrays[position] = array
        if math.prod(piece.form.shape):
            draft.moves += moves

    def finish(self, kinds: LayerKinds) -> ModelTensors:
        tensors: list[Tensor] = []
        by_method: dict[int, list[Tensor]] = {id(method): [] for method in self._methods.values()}
        for name, draft in self._drafts.items():
            tensor = Tensor(name, draft.form.shape, draft.dtype, tuple(draft.moves), draft.form.fills, draft.form.split)
            tensors.append(tensor)
            if draft.method.joined and len(draft.arrays) == draft.arrays_needed and not _is_filled_exactly(tensor):
                self._problems.append(f"the rules that give {name} disagree in `join`, so its parts do not fit")
            by_method[id(draft.method)].append(tensor)
        derivations = [Derivation(method, tuple(by_method[id(method)])) for method in self._methods.values()]

        problems = [*self._problems, *self._gaps_in_stacks()]
        for template, rules in self._matching.expected.items():
            for rule in rules:
                problems += self._missing_tensors(Template(template), rule, kinds)
        if not self._matching.is_partial:
            problems += self._adjuster.problems(self._drafts, dict.fromkeys(fit.rule for fit in self._geometries))
        return ModelTensors(tensors, [derivation for derivation in derivations if derivation.tensors], problems)

    def _gaps_in_stacks(self) -> Iterator[str]:
        for name, draft in self._drafts.items():
            if len(draft.arrays) < draft.arrays_needed:
                yield f"{name} is made of {draft.arrays_needed} arrays, but {len(draft.arrays)} are there"

    def _missing_tensors(self, template: Template, rule: Rule, kinds: LayerKinds) -> Iterator[str]:
        """A required tensor must be there for every layer of its kind, expert and so on."""
        sizes: Mapping[str, int] = self._sizes.written
        if not set(template.fields) <= sizes.keys():
            return
        if math.prod(sizes[axis] for axis in template.fields) > limits.ARRAYS:
            raise MappingError(f"{template.text} would be more tensors than the limit of {limits.ARRAYS:,}.")
        wanted = (indices for indices in positions(template.fields, sizes) if kinds.includes(rule.kind, indices))
        names = map(template.fill, wanted)
        if missing := [name for name in names if name not in self._drafts]:
            why = f", in layers of the kind {kinds.explained(rule.kind)}" if rule.kind else ""
            yield f"nothing fills {some_names(missing)}: {rule.usual_source} is missing there{why}"


def _is_filled_exactly(tensor: Tensor) -> bool:
    """Whether a joined tensor's parts add up. The sink would also notice an overlap, but only while writing."""
    moved = sum(move.size for move in tensor.moves)
    starts = {move.target for move in tensor.moves}
    filled = moved + sum(fill.box.size for fill in tensor.fills)
    return filled == math.prod(tensor.shape) and len(starts) == len(tensor.moves)


def _are_alike(first: _Draft, second: _Draft) -> bool:
    """Whether two arrays agree on the tensor that they are stacked into."""
    has_same_shape = first.form.shape == second.form.shape and first.form.fills == second.form.fills
    return has_same_shape and first.dtype == second.dtype and first.arrays_needed == second.arrays_needed
