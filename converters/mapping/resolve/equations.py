"""What one shape says about the sizes of a rule's axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from converters.core.boxes import Shape
from converters.mapping.language import expressions
from converters.mapping.language.axes import Side
from converters.mapping.language.expressions import Expression
from converters.mapping.language.spec import Rule

# Floats count exactly up to here.
LARGEST_SIZE = 2**53
ROUNDING = 1e-6


@dataclass(frozen=True)
class Equation:
    """Says that a product of sums has a value: a dimension is the product of its axes, and an axis the sum of parts."""

    factors: tuple[tuple[Expression, ...], ...]
    value: int

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for terms in self.factors for term in terms for name in term.names))

    def solve(self, known: Mapping[str, int]) -> dict[str, int] | None:
        """What follows from it: nothing, or one more size. None if it cannot hold."""
        unknown = [name for name in self.names if name not in known]
        if not unknown:
            return {} if self._holds(known) else None
        if len(unknown) > 1:
            return {}
        return self._solve_for(unknown[0], known)

    def _solve_for(self, axis: str, known: Mapping[str, int]) -> dict[str, int] | None:
        """The product is linear in one size, so two trials give the size at which it has the value."""
        error_at_1 = self._error({**known, axis: 1})
        error_at_2 = self._error({**known, axis: 2})
        slope = error_at_2 - error_at_1
        if slope == 0:
            return {} if error_at_1 == 0 else None
        root = 1 - error_at_1 / slope
        if 0 <= root < LARGEST_SIZE and self._holds({**known, axis: round(root)}):
            return {axis: round(root)}
        return self._solve_for_a_square(axis, known)

    def _solve_for_a_square(self, axis: str, known: Mapping[str, int]) -> dict[str, int] | None:
        """The same where the size is multiplied by itself, as the side of a square is."""
        error_at_0 = self._error({**known, axis: 0})
        slope = self._error({**known, axis: 1}) - error_at_0
        square = -error_at_0 / slope if slope else 0
        if 0 < square < LARGEST_SIZE and self._holds({**known, axis: round(math.sqrt(square))}):
            return {axis: round(math.sqrt(square))}
        return None

    def _holds(self, sizes: Mapping[str, int]) -> bool:
        return abs(self._error(sizes)) < ROUNDING

    def _error(self, sizes: Mapping[str, int]) -> float:
        return math.prod(sum(term(sizes) for term in terms) for terms in self.factors) - self.value


@dataclass(eq=False)
class Fit:
    """One rule applied to one shape, for all the arrays that have it."""

    rule: Rule
    # The name and shape of one such array, for messages.
    example: str
    equations: list[Equation]
    # The sizes of the axes that `sizes` does not list, which belong to these arrays alone.
    local: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, rule: Rule, side: Side | None, shape: Shape, example: str) -> "Fit":
        """`side` is the one of the rule's that has this shape. A rule without axes has none."""
        equations = []
        for dimension, size in zip(side.dimensions if side else (), shape, strict=False):
            equations.append(Equation(tuple(_terms(rule, axis) for axis in dimension), size))
        for axis, implied in rule.implies.items():
            difference = expressions.parse(f"{axis} - ({implied.text})")
            equations.append(Equation(((difference,),), 0))
        if rule.join:
            length = rule.join.lengths[rule.join.part]
            equations.append(Equation(((expressions.parse(f"{rule.join.axis} - ({length.text})"),),), 0))
        return cls(rule, example, equations, dict(rule.sizes))


def _terms(rule: Rule, axis: str) -> tuple[Expression, ...]:
    """What adds up to the size of an axis."""
    if axis == rule.parts_axis:
        return tuple(rule.parts.values())
    return (expressions.parse(axis),)
