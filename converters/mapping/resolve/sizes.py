"""Works out every axis's size from shapes first and from the config second, and checks that the two agree."""

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from converters.core.boxes import Shape
from converters.mapping.language import expressions
from converters.mapping.language.axes import Side
from converters.mapping.language.expressions import Expression
from converters.mapping.language.spec import Rule, Spec

DEFAULT = "the default"
Known = MutableMapping[str, int]


@dataclass(frozen=True)
class Equation:
    """A product of sums has this value."""

    factors: tuple[tuple[Expression, ...], ...]
    value: int

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for terms in self.factors for term in terms for name in term.names))

    def _miss(self, known: Mapping[str, int]) -> float:
        return math.prod(sum(term(known) for term in terms) for terms in self.factors) - self.value

    def solve(self, known: Mapping[str, int]) -> dict[str, int] | None:
        """What follows from it: nothing, or one more size. None if it cannot hold."""
        unknown = [name for name in self.names if name not in known]
        if len(unknown) != 1:
            return {} if unknown or abs(self._miss(known)) < 1e-6 else None
        at_0, at_1 = (self._miss(ChainMap({unknown[0]: size}, known)) for size in (1, 2))  # type: ignore[arg-type]
        if at_0 == at_1:
            return {} if at_0 == 0 else None
        root = 1 - at_0 / (at_1 - at_0)
        found = {unknown[0]: round(root)} if 0 <= root < 2**53 else {}
        return found if found and self.solve(ChainMap(found, known)) is not None else None  # type: ignore[arg-type]


@dataclass(eq=False)
class Fit:
    """One rule applied to one shape, for all the arrays that have it."""

    rule: Rule
    # The name and shape of one such array, for messages.
    example: str
    equations: list[Equation]
    # The sizes of the axes that `sizes` does not list.
    local: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, rule: Rule, side: Side, shape: Shape, example: str) -> "Fit":
        def terms(axis: str) -> tuple[Expression, ...]:
            return tuple(rule.parts.values()) if axis == rule.parted else (expressions.parse(axis),)

        equations = [Equation(tuple(map(terms, dim)), size) for dim, size in zip(side, shape, strict=False)]
        for axis, size in rule.implies.items():
            equations.append(Equation(((expressions.parse(f"{axis} - ({size.text})"),),), 0))
        return cls(rule, example, equations)


class Sizes:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.shared: dict[str, int] = {axis: size for axis, size in spec.sizes.items() if isinstance(size, int)}
        self._origins = dict.fromkeys(self.shared, "the mapping")
        # The sizes that the output is cut down to.
        self.trimmed: dict[str, int] = {}
        self.problems: list[str] = []
        self._refuted: set[Fit] = set()

    def of(self, fit: Fit) -> Mapping[str, int]:
        return ChainMap(fit.local, self.shared)

    def learn(self, axis: str, size: int, origin: str) -> None:
        if self.shared.setdefault(axis, size) != size:
            self.problems.append(f"{self._spec.label(axis)} is {size} in {origin}, but {self._cite(axis)}")
        self._origins.setdefault(axis, origin)

    def _cite(self, axis: str) -> str:
        return f"{self.shared[axis]} in {self._origins[axis]}"

    def allows(self, fit: Fit) -> bool:
        known: Known = ChainMap({}, fit.local, self.shared)
        for equation in fit.equations * 2:
            if (found := equation.solve(known)) is None:
                return False
            known.update(found)
        return True

    def propagate(self, fits: Sequence[Fit]) -> None:
        learned = True
        while learned:
            learned = False
            for fit in fits:
                for equation in fit.equations:
                    found = equation.solve(self.of(fit)) if fit not in self._refuted else {}
                    if found is None:
                        self._refute(fit, equation)
                    for axis, size in (found or {}).items():
                        learned = True
                        if axis in self._spec.sizes:
                            self.learn(axis, size, fit.example)
                        else:
                            fit.local[axis] = size

    def _refute(self, fit: Fit, equation: Equation) -> None:
        self._refuted.add(fit)
        cited = [f"{self._spec.label(axis)} is {self._cite(axis)}" for axis in equation.names if axis in self.shared]
        product = " x ".join(" + ".join(self._spec.label(term.text) for term in terms) for terms in equation.factors)
        because = f", as {' and '.join(cited)}" if cited else ""
        self.problems.append(f"{fit.example} needs {product or 1} = {equation.value}, which cannot be{because}")

    def adopt(self, config: Mapping[str, Any]) -> list[str]:
        """Takes the user's sizes. Returns notices."""
        notices = []
        for axis, key in self._spec.sizes.items():
            size = config.get(key) if isinstance(key, str) else None
            if size is None:
                continue
            if isinstance(size, bool) or not isinstance(size, int | float) or not 0 < size < 2**53 or size % 1:
                self.problems.append(f"{key} must be a positive whole number, not {size!r}")
            elif axis in self._spec.document.get("trim", ()) and size < self.shared.get(axis, 0):
                self.trimmed[axis] = int(size)
                notices.append(f"{key} is {size} in the config, so the stored {self.shared[axis]} is trimmed to that.")
            elif axis in self._spec.document.get("trim", ()) and size > self.shared.get(axis, size):
                self.problems.append(
                    f"{key} is {size} in the config, but {self._cite(axis)}. "
                    f"If the config is this model's and merely padded, --set {key}={self.shared[axis]}"
                )
            else:
                self.learn(axis, int(size), "the config")
        return notices

    def undecided(self, fits: Iterable[Fit]) -> Iterator[str]:
        """What the user must add, at the least."""
        settled: set[str] = set()
        equations = [(fit, equation) for fit in fits if fit not in self._refuted for equation in fit.equations]
        # The equation with the largest value has the sizes that people know best, such as the query heads.
        for fit, equation in sorted(equations, key=lambda item: -item[1].value):
            unknown = [axis for axis in equation.names if axis not in self.of(fit)]
            if unknown and not settled.intersection(unknown):
                keys = [key for axis in unknown if isinstance(key := self._spec.sizes.get(axis), str)]
                if keys:
                    yield f"{' or '.join(keys)} is missing: shapes cannot show it"
                else:
                    yield f"{fit.rule.where}: shapes cannot show {' and '.join(unknown)}; give all but one in `sizes`"
            settled.update(unknown)

    def for_config(self) -> dict[str, int]:
        sizes = {axis: size for axis, size in self.shared.items() if self._origins[axis] != DEFAULT} | self.trimmed
        return {key: sizes[axis] for axis, key in self._spec.sizes.items() if isinstance(key, str) and axis in sizes}
