"""Collects a model's tensors, and accounts for them: each that must be there is, and is filled exactly once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.core import dtypes
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.core.tensors import Tensor
from converters.errors import MappingError
from converters.mapping.language import axes
from converters.mapping.language.names import Template
from converters.mapping.language.spec import Adjustment, Rule, at
from converters.mapping.resolve.adjustments import adjusted
from converters.mapping.resolve.binding import Binding, Bound
from converters.mapping.resolve.geometry import Geometry, Piece
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.sizes import Fit
from converters.support import limits
from converters.support.text import fold_names, some

Position = tuple[int, ...]


class Builder:
    def __init__(
        self, matching: Matching, binding: Binding, config: Mapping[str, Any], adjustments: Sequence[Adjustment]
    ) -> None:
        self._matching, self._spec, self._binding = matching, matching.spec, binding
        self._values = {**config, **binding.sizes.shared}
        self._adjustments = adjustments
        self._geometries: dict[Fit, Geometry] = {}
        self._tensors: dict[str, Tensor] = {}
        # For each tensor, the array at each position that it is stacked from, and how many positions it has.
        self._filled: dict[str, tuple[dict[Position, str], int]] = {}
        self._problems: list[str] = []

    def build(self, dtype: DType | None) -> tuple[list[Tensor], list[str]]:
        """The tensors in the order of their arrays, and what is wrong with them."""
        for bound in self._binding.bound:
            with at(bound.match.rule.where):
                self._take(bound, dtype)
        for name, (filled, positions) in self._filled.items():
            if len(filled) < positions:
                self._problems.append(f"{name} is stacked from {positions} arrays, but {len(filled)} are there")
        for template, rule in self._matching.expected.items():
            self._check_complete(Template(template), rule)
        for adjustment in self._adjustments:
            unused = adjustment.tensors.unused(self._tensors)
            self._problems += [f"{adjustment.where}: the adjustment of {glob} matches no tensor" for glob in unused]
        return list(self._tensors.values()), self._problems

    def _take(self, bound: Bound, dtype: DType | None) -> None:
        array, pattern, sizes = bound.match.leaf.array, bound.match.rule.axes, self._binding.sizes
        if bound.fit not in self._geometries:
            self._geometries[bound.fit] = Geometry(self._spec, sizes, bound)
        geometry, is_float = self._geometries[bound.fit], dtypes.is_castable(array.dtype)
        if len(self._tensors) + len(bound.layers) * geometry.tensors_per_layer > limits.ARRAYS:
            raise ValueError(f"this gives more tensors than the limit of {limits.ARRAYS:,}")
        if self._spec.document.get("floats_only") and not is_float:
            self._problems.append(
                f"{array.name} is {dtypes.name(array.dtype)}, so it is quantized. Save it unquantized"
            )
        stacking = [name for name in bound.indices if pattern and name in axes.names(pattern.target)]
        position = tuple(bound.indices[name] for name in stacking)
        positions = math.prod(sizes.of(bound.fit)[name] for name in stacking)
        for piece in geometry.pieces(bound):
            move = self._adjusted(piece)
            if move.arithmetic and not is_float:
                self._problems.append(f"{array.name} is {dtypes.name(array.dtype)}, which cannot be scaled or offset")
            moves = (move,) if math.prod(piece.shape) else ()
            tensor = Tensor(
                piece.name, piece.shape, dtype if dtype and is_float else array.dtype, moves, (), piece.split
            )
            self._add(tensor, array.name, position, positions)

    def _adjusted(self, piece: Piece) -> Move:
        move = piece.move
        for adjustment in self._adjustments:
            if adjustment.tensors.match(piece.name):
                with at(adjustment.where):
                    move = adjusted(move, piece, adjustment, self._values)
        return move

    def _add(self, tensor: Tensor, array: str, position: Position, positions: int) -> None:
        earlier = self._tensors.setdefault(tensor.name, tensor)
        filled, expected = self._filled.setdefault(tensor.name, ({}, positions))
        if earlier is not tensor:
            are_alike = (earlier.shape, earlier.dtype, expected) == (tensor.shape, tensor.dtype, positions)
            if position in filled or not are_alike:
                other = filled.get(position) or next(iter(filled.values()))
                self._problems.append(f"{other} and {array} collide: both become {tensor.name}. Rename or --ignore one")
            self._tensors[tensor.name] = replace(earlier, moves=earlier.moves + tensor.moves)
        filled[position] = array

    def _check_complete(self, template: Template, rule: Rule) -> None:
        sizes = self._binding.sizes.shared | self._binding.sizes.trimmed
        if not set(template.fields) <= sizes.keys():
            return
        if math.prod(sizes[name] for name in template.fields) > limits.ARRAYS:
            raise MappingError(f"{template.text} would be more tensors than the limit of {limits.ARRAYS:,}.")
        names = map(template.fill, axes.positions(template.fields, sizes))
        if missing := [name for name in names if name not in self._tensors]:
            source = rule.sources[0][1].plainest.text
            self._problems.append(f"nothing fills {some(fold_names(missing))}: {source} is missing there")
