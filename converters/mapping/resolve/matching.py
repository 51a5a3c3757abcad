"""Which rules take which arrays, going by names and ranks alone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.mapping.language.names import Pattern, levels
from converters.mapping.language.spec import Place, Rule, Spec
from converters.support.globs import Globs
from converters.support.text import fold, fold_names, natural_order, without_numbers
from converters.weights.selection import Selection, Weight

# Fewer nested module names than this are common to many models.
_TELLING = 3


class Match(NamedTuple):
    leaf: Weight
    rule: Rule
    place: Place | None
    fields: Mapping[str, str]
    wildcards: tuple[str, ...]

    @property
    def stacked_dim(self) -> int | None:
        return self.place.dim if self.place else None

    @property
    def shape(self) -> Shape:
        """Of one layer."""
        shape, dim = self.leaf.array.shape, self.stacked_dim
        return shape if dim is None else shape[:dim] + shape[dim + 1 :]

    def stored_dim(self, dim: int) -> int:
        """Where one layer's dimension lies in the stored array."""
        return dim + (self.stacked_dim is not None and self.stacked_dim <= dim)

    @property
    def has_right_rank(self) -> bool:
        if self.stacked_dim is not None and self.stacked_dim >= len(self.leaf.array.shape):
            return False
        return self.rule.axes is None or len(self.rule.axes.source) == len(self.shape)


@dataclass
class Matching:
    spec: Spec
    # For each array, the rules that could take it. Shapes decide among them later.
    choices: list[list[Match]] = field(default_factory=list)
    ignored: list[Weight] = field(default_factory=list)
    # The optional groups that are there, and those that only --ignore has removed.
    groups: set[str] = field(default_factory=set)
    ignored_groups: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    # The tensors that there must be, as templates, each with a rule that gives it.
    expected: dict[str, Rule] = field(default_factory=dict)
    # The share of those for which some array has the right name.
    nearness: float = 0.0
    # Arrays that the mapping refuses lie in its own modules, as adapters or quantized weights do.
    is_variant: bool = False


class _Matcher:
    def __init__(self, spec: Spec, selection: Sequence[Weight]) -> None:
        self._sources = [(rule, place, pattern) for rule in spec.rules for place, pattern in rule.sources]
        self._prefixes = [prefix.replace("/", ".") for prefix in spec.document.get("prefixes", ())]
        self._names = {leaf.name for leaf in selection} if any(rule.sibling for rule in spec.rules) else set()
        # Thousands of names differ only in their numbers.
        self._plausible: dict[str, list[tuple[Rule, Place | None, Pattern]]] = {}

    def spellings(self, leaf: Weight) -> list[str]:
        dotted = leaf.name.replace("/", ".")
        short = [leaf.name[len(prefix) :] for prefix in self._prefixes if dotted.startswith(prefix)]
        return list(dict.fromkeys([*short, leaf.name, leaf.stored_name]))

    def matches(self, leaf: Weight) -> Iterator[Match]:
        skeleton = without_numbers(f"{leaf.name} {leaf.stored_name}")
        if skeleton not in self._plausible:
            plausible = [source for source in self._sources if all(map(skeleton.__contains__, source[2].clues))]
            self._plausible[skeleton] = plausible
        spellings = self.spellings(leaf) if self._plausible[skeleton] else []
        for rule, place, pattern in self._plausible[skeleton]:
            # A leading wildcard would take the wrappers of a stored name too.
            names = spellings[:1] if pattern.text.startswith("*") else spellings
            found = next(filter(None, map(pattern.match, names)), None)
            if found is None or len(found[0]) < len(pattern.fields):
                continue
            if not rule.sibling or rule.sibling.fill(*found) in self._names:
                yield Match(leaf, rule, place, *found)


def match(spec: Spec, selection: Selection) -> Matching:
    result, matcher = Matching(spec), _Matcher(spec, selection.weights)
    unmatched: list[Weight] = []
    wrong_rank: list[Match] = []
    for leaf in sorted(selection.weights, key=lambda leaf: natural_order(leaf.name)):
        fitting = (found for found in matcher.matches(leaf) if found.has_right_rank)
        if choice := list(itertools.islice(fitting, 1 if spec.is_generic else None)):
            result.choices.append(choice)
        elif named := next(matcher.matches(leaf), None):
            wrong_rank.append(named)
        else:
            unmatched.append(leaf)
    for leaf in selection.state if not spec.is_generic else ():
        exact = (found for found in matcher.matches(leaf) if not found.wildcards and not leaf.array.damage)
        if asked_for := [found for found in exact if found.has_right_rank]:
            result.choices.append(asked_for)

    rules = {found.rule for choice in result.choices for found in choice} | {found.rule for found in wrong_rank}
    result.groups = {rule.group for rule in rules if rule.group}
    ignored_rules = {found.rule for leaf in selection.ignored for found in matcher.matches(leaf)}
    result.ignored_groups = {rule.group for rule in ignored_rules if rule.group} - result.groups
    _drop_unwanted(result, matcher, unmatched)
    _report_strays(result, unmatched, wrong_rank)
    if not spec.is_generic:
        _report_missing(result, rules)
    return result


def _drop_unwanted(result: Matching, matcher: _Matcher, unmatched: list[Weight]) -> None:
    """Moves what the mapping ignores out of `unmatched`, and drops what an optional group makes needless."""
    spec = result.spec
    ignore = Globs(spec.document.get("ignore", ()))
    result.ignored = [leaf for leaf in unmatched if ignore.match(*matcher.spellings(leaf))]
    names = {leaf.stored_name for leaf in result.ignored}
    unmatched[:] = [leaf for leaf in unmatched if leaf.stored_name not in names]
    dropped = {name for group in result.groups for name in spec.section("optional", group).get("drops", ())}
    # A generic mapping's last rule takes everything, so there `ignore` comes first.
    needless = [
        choice[0].rule.group in dropped or (spec.is_generic and ignore.match(*matcher.spellings(choice[0].leaf)))
        for choice in result.choices
    ]
    result.ignored += [choice[0].leaf for choice, drop in zip(result.choices, needless, strict=True) if drop]
    result.choices = [choice for choice, drop in zip(result.choices, needless, strict=True) if not drop]
    result.groups -= dropped


def _report_strays(result: Matching, unmatched: list[Weight], wrong_rank: list[Match]) -> None:
    modules = [source.modules for rule in result.spec.rules for _, source in rule.sources]
    for what, globs in result.spec.section("refuse").items():
        known = Globs(globs)
        if names := [leaf.stored_name for leaf in unmatched if known.match(leaf.name)]:
            labels = fold_names(names)
            places = [levels(name) for name in set(map(without_numbers, names))]
            result.is_variant |= any(len(own) >= _TELLING and own <= place for own in modules for place in places)
            more = f" and {len(labels) - 2} more like them" if labels[2:] else ""
            flags = [glob for glob in globs if Globs([glob]).match(*(leaf.name for leaf in unmatched))]
            ignore = " ".join(f"--ignore '{glob}'" for glob in flags)
            result.problems.append(f"{', '.join(labels[:2])}{more}: {what}. To leave out on purpose: {ignore}")
            unmatched = [leaf for leaf in unmatched if not known.match(leaf.name)]
    for label in fold_names(leaf.stored_name for leaf in unmatched):
        result.problems.append(f"no rule takes {label}. Add one, or leave it out with --ignore")
    for label, (first, *_) in fold(wrong_rank, lambda found: found.leaf.stored_name, lambda found: found.rule):
        shape = list(first.leaf.array.shape)
        result.problems.append(f"{label} has the shape {shape}, of another rank than {first.rule.where} expects")


def _report_missing(result: Matching, used: set[Rule]) -> None:
    spec = result.spec
    wanted = {None} | result.groups
    for group, settings in spec.section("optional").items():
        if "instead_of" in settings and settings["instead_of"] not in result.groups:
            wanted.add(group)
    for rule in reversed(spec.rules):
        if rule.group in wanted and not rule.target.wildcards:
            result.expected |= dict.fromkeys(rule.targets, rule)
    found = {target for rule in used for target in rule.targets}
    for target, rule in reversed(result.expected.items()):
        if target not in found:
            source = rule.sources[0][1].plainest.text
            result.problems.append(f"{source} is missing; {target} needs it")
    result.nearness = len(found & result.expected.keys()) / max(1, len(result.expected))
    result.expected = {target: rule for target, rule in result.expected.items() if target in found}
