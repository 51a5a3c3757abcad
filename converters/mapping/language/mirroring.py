"""Derives the mapping for a family's Hugging Face folders from the side of its rules that writes them.

A family already says what its tensors are called, which axes they have and how they are split. Its mirror takes each
tensor to itself, so a new family can be read from Hugging Face folders with no more YAML.
"""

from converters.mapping.language.spec import Rule, Spec
from converters.mapping.language.yaml_file import Node

# The families that extend the first part have a mirror, to which the second adds what only published folders hold.
MIRRORED_PART, ADDITIONS_PART = "parts/decoder", "parts/hugging-face-decoder"
# The sections that speak of tensors and of the config alone, and so hold whichever library stored the weights.
_SECTIONS = ("version", "sizes", "ties", "layouts")
_CONFIG_SECTIONS = ("aliases", "derived", "keys", "same_rope")


def mirror(family: Spec, additions: Node) -> Node | None:
    """The mirror's document. None if the family's rules do not show the axes of every tensor."""
    if any(rule.kind for rule in family.rules):
        return None  # Kinds follow from the family's reading of the config, and a published one may say more.
    rules = _own_rules(family)
    if rules is None:
        return None
    groups = _added_groups(family, additions)
    for rule in additions["rules"]:
        if rule["optional"] in groups:
            rules.setdefault(rule["to"], rule)
    document = additions.updated(
        description=f"Hugging Face folders of the model_type {family.config.model_type}, as {family.name} writes them.",
        rules=list(rules.values()),
        optional=groups,
        config=_config(family, additions["config"], groups),
    )
    return document.updated(**{key: family.resolved[key] for key in _SECTIONS if key in family.resolved})


def _own_rules(family: Spec) -> dict[str, Node] | None:
    """For each of the family's tensors, a rule that takes it to itself."""
    rules: dict[str, Node] = {}
    for rule in family.rules:
        if _shows_axes(rule, family):
            for target in rule.targets:
                rules.setdefault(target, _identity(rule, target))
    targets = {target for rule in family.rules for target in rule.targets}
    return rules if targets == rules.keys() else None


def _shows_axes(rule: Rule, family: Spec) -> bool:
    """Whether a rule gives its tensors in the model's own sizes. One for a fused array may use those of the fusion."""
    if rule.axes is None or rule.implies or rule.sizes or rule.shards:
        return False
    return all(axis in family.sizes and axis not in family.words for axis in rule.written_axes)


def _identity(rule: Rule, target: str) -> Node:
    assert rule.axes
    entries = {
        "from": target,
        "to": target,
        "axes": f"{rule.axes.target} -> {rule.axes.target}",
        "tp": rule.tp,
        "optional": rule.group,
    }
    node = Node((key, value) for key, value in entries.items() if value is not None)
    node.where = rule.where
    return node


def _added_groups(family: Spec, additions: Node) -> Node:
    """The optional groups that the family's class can have: its own, and those named after a key that it fixes."""
    groups = additions["optional"]
    known = {*family.groups, *family.config.fixed}
    return additions.holding((name, group) for name, group in groups.items() if name in known)


def _config(family: Spec, added: Node, groups: Node) -> Node:
    """What the family says of the class, without what it says of its trainer."""
    section: Node = family.resolved["config"]
    fixed = section.child("fixed")
    defaults = added["defaults"] | {key: value for key, value in fixed.items() if key in groups}
    # A group that the family has no rule for is one that its class is usually without, such as Gemma's head.
    for name in family.groups.keys() - {rule.group for rule in family.rules}:
        defaults |= {key: value.choices[0] for key, value in family.groups[name].absent.items()}
    for group in family.groups.values():
        defaults |= {key: value for key, value in family.config.defaults.items() if key in group.absent}
    return added.updated(
        fixed=fixed.holding((key, value) for key, value in fixed.items() if key not in groups),
        defaults=added.holding(defaults.items()),
        **{key: section[key] for key in _CONFIG_SECTIONS if key in section},
    )
