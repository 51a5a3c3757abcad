"""Finds the rules whose `from` fits an array's name."""

from collections.abc import Sequence
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.mapping.language.names import Captures
from converters.mapping.language.spec import Rule, RuleSource, Spec
from converters.mapping.language.stacks import LayerKind, Place
from converters.support.text import without_numbers
from converters.weights.selection import Weight


class Match(NamedTuple):
    """One way in which a rule could take an array."""

    weight: Weight
    rule: Rule
    place: Place | None
    captures: Captures

    @property
    def layer_dims(self) -> tuple[int, ...]:
        """The dimensions of the array that hold layers."""
        return self.place.layer_dims if self.place else ()

    @property
    def kinds(self) -> list[LayerKind]:
        """The kinds that the array's layers must be of."""
        return [kind for kind in (self.rule.kind, self.place.kind if self.place else None) if kind]

    @property
    def layer_shape(self) -> Shape:
        shape, layer_dims = self.weight.array.shape, self.layer_dims
        return tuple(size for dim, size in enumerate(shape) if dim not in layer_dims) if layer_dims else shape

    def stored_dim(self, dim: int) -> int:
        """Where one layer's dimension lies in the stored array."""
        for layer_dim in self.layer_dims:
            if layer_dim <= dim:
                dim += 1
        return dim

    @property
    def has_right_rank(self) -> bool:
        return _takes_rank(self.rule, self.place, len(self.weight.array.shape))


class _Way(NamedTuple):
    """A rule in one of its places."""

    rule: Rule
    source: RuleSource


class Candidates:
    """Looks up the rules of one mapping for the weights of one checkpoint."""

    def __init__(self, spec: Spec, weights: Sequence[Weight]) -> None:
        self._ways = [_Way(rule, source) for rule in spec.rules for source in rule.sources]
        self._prefixes = [prefix.replace("/", ".") for prefix in spec.prefixes]
        needs_siblings = any(rule.sibling for rule in spec.rules)
        self._names = {weight.name for weight in weights} if needs_siblings else set()
        # By name without numbers, since thousands of names differ only in those.
        self._plausible: dict[str, list[_Way]] = {}
        self._of_right_rank: dict[tuple[str, int], list[_Way]] = {}
        self._is_generic = spec.is_generic

    def spellings(self, weight: Weight) -> list[str]:
        """The names by which a rule may call a weight, the shortest first."""
        names = [weight.name, weight.stored_name]
        if weight.former_name:
            names.append(weight.former_name)
        if not self._prefixes:
            return names
        dotted = weight.name.replace("/", ".")
        unprefixed = [weight.name[len(prefix) :] for prefix in self._prefixes if dotted.startswith(prefix)]
        return list(dict.fromkeys([*unprefixed, *names]))

    def matches(self, weight: Weight) -> list[Match]:
        """In the order of the rules, and whatever the array's rank."""
        return self._matches(weight, self._plausible_ways(_skeleton(weight)), only_first=False)

    def choice(self, weight: Weight) -> list[Match]:
        """The matches of the right rank. In a generic mapping the first one wins."""
        skeleton, rank = _skeleton(weight), len(weight.array.shape)
        ways = self._of_right_rank.get((skeleton, rank))
        if ways is None:
            ways = [way for way in self._plausible_ways(skeleton) if _takes_rank(way.rule, way.source.place, rank)]
            self._of_right_rank[skeleton, rank] = ways
        return self._matches(weight, ways, only_first=self._is_generic)

    def _matches(self, weight: Weight, ways: Sequence[_Way], only_first: bool) -> list[Match]:
        spellings = self.spellings(weight) if ways else []
        matches = []
        for rule, source in ways:
            captures = _first_match(source, spellings)
            if captures is None:
                continue
            if rule.sibling is None or rule.sibling.fill(captures.fields, captures.wildcards) in self._names:
                matches.append(Match(weight, rule, source.place, captures))
                if only_first:
                    break
        return matches

    def _plausible_ways(self, skeleton: str) -> list[_Way]:
        if skeleton not in self._plausible:
            self._plausible[skeleton] = [way for way in self._ways if way.source.pattern.may_match(skeleton)]
        return self._plausible[skeleton]


def _skeleton(weight: Weight) -> str:
    """What the names of alike weights have in common."""
    return without_numbers(f"{weight.name} {weight.stored_name}")


def _takes_rank(rule: Rule, place: Place | None, rank: int) -> bool:
    """Whether an array of this rank has the rule's axes, and the layers' if they are stacked."""
    layer_dims = place.layer_dims if place else ()
    if any(dim >= rank for dim in layer_dims):
        return False
    return rule.axes is None or len(rule.axes.source.dimensions) == rank - len(layer_dims)


def _first_match(source: RuleSource, spellings: Sequence[str]) -> Captures | None:
    # A leading wildcard would take the wrappers of a stored name too.
    if source.pattern.text.startswith("*"):
        return source.pattern.match(spellings[0])
    for name in spellings:
        if (captures := source.pattern.match(name)) is not None:
            return captures
    return None
