"""Which rules take which arrays, going by names and ranks alone."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from converters.mapping.language.spec import Adjustment, Component, Refusal, Rule, Spec
from converters.mapping.language.stacks import LayerKind
from converters.mapping.resolve import mismatches
from converters.mapping.resolve.candidates import Candidates, Match
from converters.mapping.resolve.components import share_out
from converters.support import memory
from converters.support.text import natural_order
from converters.weights.selection import Selection, Weight

# What matching and binding hold for one weight.
_BYTES_PER_WEIGHT = 800


@dataclass
class Matching:
    spec: Spec
    # For each array, the rules that could take it. Shapes decide among them later.
    choices: list[list[Match]] = field(default_factory=list)
    # The weights that the mapping leaves out on purpose.
    ignored: list[Weight] = field(default_factory=list)
    # Those of them that the user is to be told of, by the mapping's explanation.
    omitted: dict[Refusal, list[Weight]] = field(default_factory=dict)
    # The components that this checkpoint has. The other fields tell of the mapping's own rules alone.
    components: list[tuple[Component, "Matching"]] = field(default_factory=list)
    # The optional groups that are there, and those that only --ignore has removed.
    groups: set[str] = field(default_factory=set)
    ignored_groups: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    # The tensors to account for layer by layer, as templates, each with a rule for every kind of layer that needs it.
    expected: dict[str, list[Rule]] = field(default_factory=dict)
    # The share of the required tensors for which some array has the right name.
    nearness: float = 0.0
    # Arrays that the mapping refuses lie in its own modules, as adapters or quantized weights do.
    is_variant: bool = False
    # It has only some of the model's weights, so nothing follows from one that is absent.
    is_partial: bool = False

    @property
    def fits(self) -> bool:
        return bool(self.choices or self.components) and not self.all_problems

    @property
    def with_components(self) -> list["Matching"]:
        """This matching, and those of its components at any depth."""
        return [self, *(inner for _, matching in self.components for inner in matching.with_components)]

    @property
    def all_problems(self) -> list[str]:
        return [problem for matching in self.with_components for problem in matching.problems]

    @property
    def adjustments(self) -> list[Adjustment]:
        """The `adjust` entries of the rules that could take some array, and those of the whole mapping."""
        rules = dict.fromkeys(found.rule for choice in self.choices for found in choice)
        return [*(adjustment for rule in rules for adjustment in rule.adjustments or ()), *self.spec.adjustments]


def match(spec: Spec, selection: Selection) -> Matching:
    shares = share_out(spec, selection)
    matching = _match_own_rules(spec, shares.own)
    matching.components = [(component, match(component.spec, share)) for component, share in shares.of_components]
    return matching


def _match_own_rules(spec: Spec, selection: Selection) -> Matching:
    matching, candidates = Matching(spec), Candidates(spec, selection.weights)
    memory.require(len(selection.weights) * _BYTES_PER_WEIGHT)
    unmatched: list[Weight] = []
    wrong_rank: list[Match] = []
    for weight in sorted(selection.weights, key=lambda weight: natural_order(weight.name)):
        if choice := candidates.choice(weight):
            matching.choices.append(choice)
        elif by_name := candidates.matches(weight):
            wrong_rank.append(by_name[0])
        elif spec.ignore.match(*candidates.spellings(weight)):
            matching.ignored.append(weight)
        elif omissions := [entry for entry in spec.omissions if entry.arrays.match(*candidates.spellings(weight))]:
            matching.ignored.append(weight)
            matching.omitted.setdefault(omissions[0], []).append(weight)
        else:
            unmatched.append(weight)
    if not spec.is_generic:
        matching.choices += _requested_state(selection, candidates)

    used_rules = {found.rule for found in itertools.chain(*matching.choices, wrong_rank)}
    ignored_rules = {found.rule for weight in selection.ignored for found in candidates.matches(weight)}
    matching.groups = _groups(used_rules)
    matching.ignored_groups = _groups(ignored_rules) - matching.groups
    _drop_needless(matching, candidates)

    matching.problems += mismatches.unmatched(spec, unmatched)
    matching.problems += mismatches.wrong_rank(wrong_rank)
    matching.is_variant = mismatches.is_variant(spec, unmatched)
    if not spec.is_generic:
        _account_for_required_tensors(matching, used_rules)
    return matching


def _requested_state(selection: Selection, candidates: Candidates) -> list[list[Match]]:
    """Training state is exported if a rule asks for it by its full name."""
    choices = []
    for weight in selection.state:
        by_name = [found for found in candidates.matches(weight) if not found.captures.wildcards]
        choice = [found for found in by_name if found.has_right_rank]
        if choice and not weight.array.damage:
            choices.append(choice)
    return choices


def _groups(rules: Iterable[Rule]) -> set[str]:
    return {rule.group for rule in rules if rule.group}


def _drop_needless(matching: Matching, candidates: Candidates) -> None:
    """Leaves out arrays that have a rule, if another optional group drops theirs or a generic mapping ignores them."""
    spec = matching.spec
    dropped = {name for group in matching.groups & spec.groups.keys() for name in spec.groups[group].drops}
    # A generic mapping's last rule takes everything, so there `ignore` comes before the rules.
    ignores_first = spec.is_generic and bool(spec.ignore.texts)
    kept = []
    for choice in matching.choices:
        weight, rule = choice[0].weight, choice[0].rule
        if rule.group in dropped or (ignores_first and spec.ignore.match(*candidates.spellings(weight))):
            matching.ignored.append(weight)
        else:
            kept.append(choice)
    matching.choices = kept
    matching.groups -= dropped


def _account_for_required_tensors(matching: Matching, used_rules: set[Rule]) -> None:
    required = _required_tensors(matching)
    given = {target for rule in used_rules for target in rule.targets}
    for target, rules in required.items():
        # A model may have no layer of some kind, which only its config shows.
        if target in given or rules[0].kind:
            matching.expected[target] = rules
        elif rules[0].usual_source == target:
            matching.problems.append(f"{target} is missing")
        else:
            matching.problems.append(f"{rules[0].usual_source} is missing; {target} needs it")
    matching.nearness = len(given & required.keys()) / max(1, len(required))


def _required_tensors(matching: Matching) -> dict[str, list[Rule]]:
    """Each with the first rule that gives it in all layers, or else with the first one for each kind."""
    needed_groups = set(matching.groups)
    for name, group in matching.spec.groups.items():
        if group.instead_of and group.instead_of not in matching.groups:
            needed_groups.add(name)
    required: dict[str, dict[LayerKind | None, Rule]] = {}
    for rule in matching.spec.rules:
        is_needed = rule.group is None or rule.group in needed_groups
        if is_needed and not rule.target.wildcards:
            for target in rule.targets:
                required.setdefault(target, {}).setdefault(rule.kind, rule)
    return {target: [rules[None]] if None in rules else list(rules.values()) for target, rules in required.items()}
