"""Finds the rules whose `from` fits an array's name."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.mapping.language.names import Captures
from converters.mapping.language.spec import Place, Rule, RuleSource, Spec
from converters.support.text import without_numbers
from converters.weights.selection import Weight


class Match(NamedTuple):
    """One way in which a rule could take an array."""

    weight: Weight
    rule: Rule
    place: Place | None
    captures: Captures

    @property
    def stacked_dim(self) -> int | None:
        """The dimension of the array that holds the layers."""
        return self.place.dim if self.place else None

    @property
    def layer_shape(self) -> Shape:
        shape, dim = self.weight.array.shape, self.stacked_dim
        return shape if dim is None else shape[:dim] + shape[dim + 1 :]

    def stored_dim(self, dim: int) -> int:
        """Where one layer's dimension lies in the stored array."""
        is_behind_layers = self.stacked_dim is not None and self.stacked_dim <= dim
        return dim + 1 if is_behind_layers else dim

    @property
    def has_right_rank(self) -> bool:
        if self.stacked_dim is not None and self.stacked_dim >= len(self.weight.array.shape):
            return False
        return self.rule.axes is None or len(self.rule.axes.source.dimensions) == len(self.layer_shape)


class Candidates:
    """Looks up the rules of one mapping for the weights of one checkpoint."""

    def __init__(self, spec: Spec, weights: Sequence[Weight]) -> None:
        self._sources = [(rule, source) for rule in spec.rules for source in rule.sources]
        self._prefixes = [prefix.replace("/", ".") for prefix in spec.prefixes]
        needs_siblings = any(rule.sibling for rule in spec.rules)
        self._names = {weight.name for weight in weights} if needs_siblings else set()
        # By name without numbers, since thousands of names differ only in those.
        self._plausible: dict[str, list[tuple[Rule, RuleSource]]] = {}

    def spellings(self, weight: Weight) -> list[str]:
        """The names by which a rule may call a weight, the shortest first."""
        if not self._prefixes:
            return [weight.name, weight.stored_name]
        dotted = weight.name.replace("/", ".")
        unprefixed = [weight.name[len(prefix) :] for prefix in self._prefixes if dotted.startswith(prefix)]
        return list(dict.fromkeys([*unprefixed, weight.name, weight.stored_name]))

    def matches(self, weight: Weight) -> Iterator[Match]:
        """In the order of the rules, and whatever the array's rank."""
        plausible = self._plausible_sources(weight)
        spellings = self.spellings(weight) if plausible else []
        for rule, source in plausible:
            captures = _first_match(source, spellings)
            if captures is None:
                continue
            if rule.sibling is None or rule.sibling.fill(captures.fields, captures.wildcards) in self._names:
                yield Match(weight, rule, source.place, captures)

    def _plausible_sources(self, weight: Weight) -> list[tuple[Rule, RuleSource]]:
        skeleton = without_numbers(f"{weight.name} {weight.stored_name}")
        if skeleton not in self._plausible:
            self._plausible[skeleton] = [
                (rule, source) for rule, source in self._sources if source.pattern.may_match(skeleton)
            ]
        return self._plausible[skeleton]


def _first_match(source: RuleSource, spellings: Sequence[str]) -> Captures | None:
    # A leading wildcard would take the wrappers of a stored name too.
    if source.pattern.text.startswith("*"):
        return source.pattern.match(spellings[0])
    for name in spellings:
        if (captures := source.pattern.match(name)) is not None:
            return captures
    return None
