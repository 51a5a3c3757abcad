"""Applies a mapping's `adjust` entries to moves: arithmetic, and the order of RoPE's pairs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from converters.core.moves import Move, Operation, shift
from converters.mapping.language.expressions import Expression
from converters.mapping.language.spec import Adjustment, Reorder, Rule, Spec
from converters.mapping.language.yaml_file import at
from converters.mapping.resolve.geometry import Piece
from converters.support.text import some_names

_LARGEST_FLOAT32 = 3e38


class Adjuster:
    def __init__(self, spec: Spec, in_force: Collection[Adjustment], values: Mapping[str, Any]) -> None:
        """`in_force` are the entries whose `when` holds. `values` has the model's sizes and its config."""
        self._in_force, self._values = set(in_force), values
        self._of_mapping = [adjustment for adjustment in spec.adjustments if adjustment in self._in_force]
        # The tensors that an entry's glob matches, but that are not its family's.
        self._passed_over: dict[Adjustment, list[str]] = {}
        self._applied: set[Adjustment] = set()

    def reaching(self, tensor: str, rule: Rule) -> tuple[Adjustment, ...]:
        """The entries to apply to a tensor: its rule's own, and then the mapping's."""
        if not rule.adjustments and not self._of_mapping:
            return ()
        reaching = [
            adjustment
            for adjustment in rule.adjustments or ()
            if adjustment in self._in_force and adjustment.tensors.match(tensor) and adjustment.is_meant_for(tensor)
        ]
        for adjustment in self._of_mapping:
            if not adjustment.tensors.match(tensor):
                continue
            if adjustment.is_meant_for(tensor):
                reaching.append(adjustment)
            elif rule.adjustments is None:
                self._passed_over.setdefault(adjustment, []).append(tensor)
        self._applied.update(reaching)
        return tuple(reaching)

    def apply(self, piece: Piece, rule: Rule, adjustments: Sequence[Adjustment]) -> list[Move]:
        """The moves that a piece comes to: one, or one for each position of an axis that the rule reorders."""
        named_parts = rule.reorder.stored if rule.reorder else ()
        for adjustment in adjustments:
            if adjustment.part is not None and adjustment.part not in named_parts:
                raise ValueError(f"`adjust` names the part {adjustment.part!r}, which the rule's `reorder` lacks")
        if rule.reorder is None:
            return [self._adjusted(piece.move, piece, adjustments)]
        return [
            self._adjusted(move, piece, [adjustment for adjustment in adjustments if adjustment.part in (None, part)])
            for part, move in _reordered(piece, rule.reorder).items()
        ]

    def _adjusted(self, move: Move, piece: Piece, adjustments: Sequence[Adjustment]) -> Move:
        for adjustment in adjustments:
            with at(adjustment.where):
                steps = [(operation, self._operand(operation, operand)) for operation, operand in adjustment.steps]
                move = move._replace(arithmetic=(*move.arithmetic, *steps))
                if adjustment.deinterleave:
                    move = _deinterleaved(move, piece, adjustment.deinterleave)
        return move

    def _operand(self, operation: Operation, expression: Expression) -> float:
        used = {name: self._values.get(name) for name in expression.names}
        has_numbers = all(isinstance(value, int | float) for value in used.values())
        operand = expression(self._values) if has_numbers else math.nan
        erases_weights = operand == 0 and operation != "add"
        if erases_weights or not abs(operand) < _LARGEST_FLOAT32:
            raise ValueError(f"{expression.text} is no usable number, given {used}")
        return operand

    def problems(self, tensors: Collection[str], rules: Collection[Rule]) -> Iterator[str]:
        """An entry that reaches nothing is most likely misspelt. `rules` are those that took some array."""
        of_rules = [adjustment for rule in rules for adjustment in rule.adjustments or ()]
        # An entry that a rule inherits for single tensors may well find none.
        written_on_rules = [adjustment for adjustment in of_rules if adjustment.only is None]
        for adjustment in [*self._of_mapping, *written_on_rules]:
            if adjustment in self._in_force:
                for glob in adjustment.tensors.unused(tensors):
                    yield f"{adjustment.where}: the adjustment of {glob} matches no tensor"
        for adjustment in written_on_rules:
            if adjustment in self._in_force - self._applied and not adjustment.tensors.unused(tensors):
                yield f"{adjustment.where}: the adjustment matches none of its rule's tensors"

    def notices(self) -> Iterator[str]:
        for adjustment, tensors in self._passed_over.items():
            yield (
                f"{some_names(tensors, 4)}: not adjusted by {adjustment.where}, which is for that family's own "
                "tensors. Give the rule an `adjust` of its own if it needs the same, or `adjust: []` if not."
            )


def _reordered(piece: Piece, reorder: Reorder) -> dict[str, Move]:
    """A move for each named position of an axis, from its stored place to its new one."""
    move, axis = piece.move, piece.form.loops.get(reorder.axis)
    if axis is None:
        return {reorder.stored[0]: move}
    others = tuple(other for other in move.axes if other is not axis)
    return {
        part: move._replace(
            source=shift(move.source, axis.source_dim, position * axis.source_step),
            target=shift(move.target, axis.target_dim, reorder.written.index(part) * axis.target_step),
            axes=others,
        )
        for position, part in enumerate(reorder.stored)
    }


def _deinterleaved(move: Move, piece: Piece, name: str) -> Move:
    """The move with the even positions of one axis first, and then the odd ones."""
    axis = piece.form.loops.get(name)
    if axis is None or axis.size % 2 or axis not in move.axes:
        raise ValueError(f"{piece.name} has no axis {name!r} of even size to reorder")
    half = axis.size // 2
    parity = axis._replace(size=2, target_step=half * axis.target_step)
    pair = axis._replace(size=half, source_step=2 * axis.source_step)
    others = [other for other in move.axes if other is not axis]
    return move._replace(axes=(*others, parity, pair) if half > 1 else (*others, parity))
