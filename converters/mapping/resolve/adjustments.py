"""Applies a mapping's `adjust` entries to a move: arithmetic, and the order of RoPE's pairs."""

import math
from collections.abc import Mapping
from typing import Any

from converters.core.moves import Move, Operation
from converters.mapping.language.expressions import Expression
from converters.mapping.language.spec import Adjustment
from converters.mapping.resolve.geometry import Piece

_LARGEST_FLOAT32 = 3e38


def adjusted(move: Move, piece: Piece, adjustment: Adjustment, values: Mapping[str, Any]) -> Move:
    """`values` has the model's sizes and its config."""
    steps = tuple((operation, _operand(operation, operand, values)) for operation, operand in adjustment.steps)
    move = move._replace(arithmetic=move.arithmetic + steps)
    if adjustment.deinterleave is None:
        return move
    axis = piece.axes.get(adjustment.deinterleave)
    if axis is None or axis.size % 2 or axis not in move.axes:
        raise ValueError(f"{piece.name} has no axis {adjustment.deinterleave!r} of even size to reorder")
    # The even positions first, then the odd ones.
    half = axis.size // 2
    parity = axis._replace(size=2, target_step=half * axis.target_step)
    pair = axis._replace(size=half, source_step=2 * axis.source_step)
    return move._replace(axes=tuple(each for each in (*move.axes, parity, pair) if each is not axis and each.size > 1))


def _operand(operation: Operation, expression: Expression, values: Mapping[str, Any]) -> float:
    used = {name: values.get(name) for name in expression.names}
    result = expression(values) if all(isinstance(value, int | float) for value in used.values()) else math.nan
    if not abs(result) < _LARGEST_FLOAT32 or (not result and operation != "add"):
        raise ValueError(f"{expression.text} is no usable number, given {used}")
    return result
