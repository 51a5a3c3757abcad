"""Which of a mapping's rules give a model's tensors, and what the tensors' shapes say about their axes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from converters.errors import MappingError
from converters.mapping.language.spec import PART, Rule, Spec, parts_by_tensor
from converters.mapping.resolve.equations import Fit
from converters.mapping.resolve.layer_kinds import LayerKinds
from converters.sources import Array


@dataclass(frozen=True)
class Use:
    """A rule that is run backwards."""

    spec: Spec
    rule: Rule
    # The layers whose tensors it gives. Outside a stack that is layer 0.
    layers: set[int]
    # Those of the model.
    tensors: Mapping[str, Array]

    def examples(self) -> Iterator[tuple[str, Array]]:
        """For each name that {part} can be, one of the model's tensors. Without parts, that name is empty."""
        for part in parts_by_tensor(self.rule.parts, self.rule.joined_parts) or [""]:
            names = (self._name(part, layer) for layer in sorted(self.layers))
            if name := next((name for name in names if name in self.tensors), None):
                yield part, self.tensors[name]

    def _name(self, part: str, layer: int) -> str:
        fields: dict[str, object] = {}
        for axis in self.rule.target.fields:
            number = layer if axis == stack_of(self.rule) else 0
            if axis == PART and part:
                fields[axis] = part
            elif axis in self.spec.words:
                fields[axis] = self.spec.words[axis][number]
            else:
                fields[axis] = self.spec.numbering.get(axis, {}).get(number, number)
        return self.rule.target.fill(fields)

    @cached_property
    def fits(self) -> list[Fit]:
        """One for each example. They share the sizes that are the rule's own."""
        assert self.rule.axes
        fits, own_sizes = [], dict(self.rule.sizes)
        for part, tensor in self.examples():
            example = f"{tensor.name} {list(tensor.shape)}"
            fit = Fit.of(self._seen_from_tensor(part), self.rule.axes.target, tensor.shape, example)
            fits.append(replace(fit, local=own_sizes))
        return fits

    def _seen_from_tensor(self, part: str) -> Rule:
        """The rule with the parts that lie end to end in one tensor, in place of those that do in the array."""
        rule = self.rule
        if rule.join:
            return replace(rule, join=None, parts_axis=rule.join.axis, parts=rule.join.lengths)
        if rule.parts:
            members = parts_by_tensor(rule.parts, rule.joined_parts)[part]
            return replace(rule, parts={member: rule.parts[member] for member in members})
        return rule


def stack_of(rule: Rule) -> str | None:
    """The name of the index of a rule's stack."""
    place = rule.sources[0].place
    return place.index if place else None


def rules_in_use(
    spec: Spec, tensors: Mapping[str, Array], sizes: Mapping[str, int], kinds: LayerKinds | None
) -> list[Use]:
    """Of the rules that give the same tensor, the first that the sizes allow.

    Without `kinds`, a rule counts for every layer.
    """
    # Each tensor's layers that have a rule. The parts of a joined tensor count one by one.
    taken: dict[tuple[str, str | None], set[int]] = {}
    uses = []
    for rule in sorted(spec.rules, key=lambda rule: not _is_allowed(spec, rule, sizes)):
        layers = _layers_of(rule, sizes, kinds)
        keys = [(target, rule.join.part if rule.join else None) for target in rule.targets]
        for (target, part), taken_layers in taken.items():
            is_another_part = rule.join and part not in (None, rule.join.part)
            if target in rule.targets and not is_another_part:
                layers -= taken_layers
        use = Use(spec, rule, layers, tensors)
        if use.fits:
            _require_reversible(rule)
            uses.append(use)
            for key in keys:
                taken.setdefault(key, set()).update(layers)
    return uses


def _is_allowed(spec: Spec, rule: Rule, sizes: Mapping[str, int]) -> bool:
    """Whether what the rule implies about the model's sizes is known to hold, such as as many KV heads as heads."""
    about_the_model = [(axis, size) for axis, size in rule.implies.items() if {axis, *size.names} <= spec.sizes.keys()]
    return all(sizes.get(axis) == size(sizes) for axis, size in about_the_model)


def _layers_of(rule: Rule, sizes: Mapping[str, int], kinds: LayerKinds | None) -> set[int]:
    index = stack_of(rule)
    if index is None:
        return {0}
    if rule.kind and kinds:
        return set(kinds.layers_of(rule.kind))
    # Without the number of layers, one is enough to report that it is missing.
    return set(range(sizes.get(index, 1)))


def _require_reversible(rule: Rule) -> None:
    if rule.join and rule.join.fills:
        raise MappingError(
            f"{rule.where}: a `join` with `fill` cannot be reversed, since no array would keep that part of "
            f"{rule.target.text}, which training may have changed."
        )
