"""Works out every axis's size from shapes first and from the config second, and checks that the two agree."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from converters.mapping.language.spec import Spec
from converters.mapping.resolve.equations import LARGEST_SIZE, Equation, Fit

# The origin of a size that is assumed, and therefore not written to the config.
DEFAULT = "the default"


class Sizes:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        # The sizes that hold throughout the model, as stored.
        self.shared = {axis: size.constant for axis, size in spec.sizes.items() if size.constant is not None}
        self._origins = dict.fromkeys(self.shared, "the mapping")
        # The sizes that the output is cut down to.
        self.trimmed: dict[str, int] = {}
        self.problems: list[str] = []
        self.notices: list[str] = []
        self._contradicted: set[Fit] = set()

    @property
    def written(self) -> dict[str, int]:
        """The sizes of the exported model."""
        return self.shared | self.trimmed

    def of(self, fit: Fit) -> Mapping[str, int]:
        return ChainMap(fit.local, self.shared)

    def learn(self, axis: str, size: int, origin: str) -> None:
        if axis not in self.shared:
            self.shared[axis], self._origins[axis] = size, origin
        elif self.shared[axis] != size:
            self.problems.append(f"{self._spec.label(axis)} is {size} in {origin}, but {self._cite(axis)}")

    def _cite(self, axis: str) -> str:
        return f"{self.shared[axis]} in {self._origins[axis]}"

    def allows(self, fit: Fit) -> bool:
        """Whether a shape could be right, given what is known so far. Learns nothing from it."""
        known = dict(self.of(fit))
        # Twice, since a later dimension may settle a size that an earlier one needs.
        for equation in fit.equations * 2:
            found = equation.solve(known)
            if found is None:
                return False
            known |= found
        return True

    def learn_from_shapes(self, fits: Sequence[Fit]) -> None:
        """Goes round until no shape tells anything new."""
        is_learning = True
        while is_learning:
            is_learning = False
            for fit in fits:
                for equation in fit.equations:
                    is_learning |= self._learn_from(fit, equation)

    def _learn_from(self, fit: Fit, equation: Equation) -> bool:
        """Returns whether the equation gave a new size."""
        if fit in self._contradicted:
            return False
        found = equation.solve(self.of(fit))
        if found is None:
            self._contradicted.add(fit)
            self.problems.append(self._contradiction(fit, equation))
            return False
        for axis, size in found.items():
            if axis in self._spec.sizes:
                self.learn(axis, size, fit.example)
            else:
                fit.local[axis] = size
        return bool(found)

    def _contradiction(self, fit: Fit, equation: Equation) -> str:
        label = self._spec.label
        sums = [" + ".join(label(term.text) for term in terms) for terms in equation.factors]
        product = " x ".join(sums) or "1"
        cited = [f"{label(axis)} is {self._cite(axis)}" for axis in equation.names if axis in self.shared]
        because = f", as {' and '.join(cited)}" if cited else ""
        kind = fit.rule.kind
        of_kind = f". Its layer is taken to be of the kind {kind.name}: {kind.condition.text}" if kind else ""
        return f"{fit.example} needs {product} = {equation.value}, which cannot be{because}{of_kind}"

    def learn_from_config(self, config: Mapping[str, Any]) -> None:
        for axis in self._spec.sizes:
            key = self._spec.config_key(axis)
            if key is None or config.get(key) is None:
                continue
            if axis not in self.shared and self._says_absent(key, config[key]):
                continue
            if not _is_positive_whole_number(config[key]):
                self.problems.append(f"{key} must be a positive whole number, not {config[key]!r}")
            elif axis in self._spec.trim and axis in self.shared:
                self._trim(axis, key, int(config[key]))
            else:
                self.learn(axis, int(config[key]), "the config")

    def _says_absent(self, key: str, value: Any) -> bool:
        """Whether a value, such as 0, is the one with which a config says that an optional group is not there."""
        return any(value in group.absent[key].choices for group in self._spec.groups.values() if key in group.absent)

    def _trim(self, axis: str, key: str, size: int) -> None:
        stored = self.shared[axis]
        if size < stored:
            self.trimmed[axis] = size
            self.notices.append(f"{key} is {size} in the config, so the stored {stored} is trimmed to that.")
        elif size > stored:
            self.problems.append(
                f"{key} is {size} in the config, but {self._cite(axis)}. "
                f"If the config is this model's and merely padded, --set {key}={stored}"
            )

    def undecided(self, fits: Iterable[Fit]) -> Iterator[str]:
        """The problems that say what the user must add, at the least."""
        equations = [(fit, equation) for fit in fits if fit not in self._contradicted for equation in fit.equations]
        # The equation with the largest value has the sizes that people know best, such as the query heads.
        equations.sort(key=lambda pair: -pair[1].value)
        reported: set[str] = set()
        for fit, equation in equations:
            unknown = [axis for axis in equation.names if axis not in self.of(fit)]
            if unknown and reported.isdisjoint(unknown):
                yield self._missing(fit, unknown)
            reported.update(unknown)

    def _missing(self, fit: Fit, axes: Sequence[str]) -> str:
        if keys := [key for key in map(self._spec.config_key, axes) if key]:
            return f"{' or '.join(keys)} is missing: shapes cannot show it"
        return f"{fit.rule.where}: shapes cannot show {' and '.join(axes)}; give all but one in `sizes`"

    def for_config(self) -> dict[str, int]:
        """The sizes that config.json states, by their keys there."""
        written, values = self.written, {}
        for axis in self._spec.sizes:
            key = self._spec.config_key(axis)
            if key and axis in written and self._origins[axis] != DEFAULT:
                values[key] = written[axis]
        return values


def _is_positive_whole_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 < value < LARGEST_SIZE and value % 1 == 0
