"""Checks that a rule is consistent in itself. Each check raises ValueError with what is wrong."""

from collections.abc import Collection

from converters.mapping.language.names import Pattern
from converters.mapping.language.spec import PART, SLOT, Rule, RuleSource
from converters.mapping.language.stacks import AUTO


def check(rule: Rule, shared_sizes: Collection[str], words: Collection[str]) -> None:
    for source in rule.sources:
        _check_indices(rule, source)
        _check_names(rule, source.pattern)
        cycle = source.place.cycle if source.place else None
        if isinstance(cycle, str) and cycle != AUTO and cycle not in shared_sizes:
            raise ValueError(f"the cycle {cycle!r} is not among the mapping's `sizes`")
    _check_named_axes(rule)
    _check_tp(rule, words)
    _check_join(rule)
    _check_joined_parts(rule)
    _check_sizes(rule, {*shared_sizes, *rule.sizes})


def _check_indices(rule: Rule, source: RuleSource) -> None:
    """Every index must come from the array's name or axes, and go to the tensor's."""
    incoming = _incoming_indices(rule, source)
    outgoing = [*rule.target.fields, *rule.written_axes]
    advice = "or is used twice: each axis stands once on either side"
    for name in incoming:
        if name not in outgoing or incoming.count(name) > 1:
            raise ValueError(f"{name!r} goes nowhere, {advice}")
    for name in outgoing:
        if name not in incoming or outgoing.count(name) > 1:
            raise ValueError(f"{name!r} comes from nowhere, {advice}")


def _incoming_indices(rule: Rule, source: RuleSource) -> list[str]:
    indices = [*source.pattern.fields, *rule.stored_axes]
    if rule.parts:
        indices.append(PART)
    place = source.place
    if place is None:
        return indices
    if place.cycle and place.slot_dim is None and not place.holds_last_slot:
        if SLOT not in indices:
            raise ValueError(f"a place with a `cycle` needs {{{SLOT}}} in {source.pattern.text!r}, or a `slot_axis`")
        # The slot becomes a part of the layer's number.
        indices = [name for name in indices if name != SLOT]
    if place.dim is not None:
        indices.append(place.index)
    if place.index not in indices or place.index not in rule.target.fields:
        raise ValueError(f"a rule in {place.index!r} needs {{{place.index}}} in its name, and in its place or `axis`")
    return indices


def _check_names(rule: Rule, pattern: Pattern) -> None:
    """`to` and `with` are filled in from what `from` matched."""
    for template in (rule.target, rule.sibling):
        if template and template.wildcards != pattern.wildcards:
            raise ValueError(f"{template.text!r} needs as many wildcards as {pattern.text!r}")
    if rule.sibling and not set(rule.sibling.fields) <= set(pattern.fields):
        raise ValueError("`with` uses an index that `from` lacks")


def _check_named_axes(rule: Rule) -> None:
    """Keys such as `tp` and `parts` each name one of the rule's axes."""
    on_both_sides = set(rule.stored_axes) & set(rule.written_axes)
    for key, axis, allowed in (
        ("tp", rule.tp, set(rule.written_axes)),
        ("parts", rule.parts_axis, on_both_sides),
        ("shards", rule.shards, on_both_sides),
        ("join", rule.join.axis if rule.join else None, on_both_sides),
        ("reorder", rule.reorder.axis if rule.reorder else None, on_both_sides),
        *(("flip", axis, on_both_sides) for axis in rule.flip),
    ):
        if axis is not None and axis not in allowed:
            raise ValueError(f"`{key}` names {axis!r}, which the rule's `axes` must have")
    if rule.reorder and rule.reorder.axis in (rule.parts_axis, *rule.flip):
        raise ValueError(f"{rule.reorder.axis!r} is reordered, so it cannot also be cut into parts or flipped")


def _check_tp(rule: Rule, words: Collection[str]) -> None:
    """A rank's share is one piece, or one piece for each of a few words, such as gate and up."""
    is_plain = not (rule.parts or rule.join or rule.shards)
    for outer in rule.axes_around_tp:
        if outer not in words or not is_plain:
            raise ValueError(f"`tp` names {rule.tp!r}, which lies inside {outer!r}, so a share is no single piece")


def _check_join(rule: Rule) -> None:
    join = rule.join
    if join is None:
        return
    for part in (join.part, *join.fills):
        if part not in join.lengths:
            raise ValueError(f"`join` has no part {part!r}")
    if join.part in join.fills:
        raise ValueError(f"the part {join.part!r} comes both from this rule and from `fill`")
    if rule.parts or (rule.reorder and rule.reorder.axis == join.axis):
        raise ValueError("a rule that joins arrays can have no `parts`, and cannot reorder the joined axis")
    if rule.tp == join.axis or (rule.tp and join.fills):
        raise ValueError("ranks cannot divide a joined axis or a `fill`. Join their shares under `layouts` instead")
    if join.fills and rule.axes and rule.axes.target.dimensions[rule.axes.target.dim_of(join.axis)][0] != join.axis:
        raise ValueError(f"`fill` needs {join.axis!r} to be the outermost axis of its dimension")


def _check_joined_parts(rule: Rule) -> None:
    members = [part for parts in rule.joined_parts.values() for part in parts]
    for part in members:
        if part not in rule.parts or members.count(part) > 1:
            raise ValueError(f"`join` lists {part!r} twice, or the rule's `parts` lack it")
    for name in rule.joined_parts:
        if name in rule.parts and name not in members:
            raise ValueError(f"`join` and `parts` both give {name!r}")
    if members and rule.axes and rule.tp and rule.parts_axis:
        target = rule.axes.target
        if target.dim_of(rule.tp) == target.dim_of(rule.parts_axis):
            raise ValueError("ranks cannot divide a dimension along which parts are joined")


def _check_sizes(rule: Rule, sizes: Collection[str]) -> None:
    needed = list(rule.implies)
    joined = rule.join.lengths.values() if rule.join else ()
    for expression in (*rule.parts.values(), *rule.implies.values(), *joined):
        needed += expression.names
    if rule.shards:
        needed.append(rule.shards)
    for name in needed:
        if name not in sizes:
            raise ValueError(f"{name!r} is not among the mapping's `sizes`")
    for name in rule.sizes:
        if name not in (*needed, *rule.stored_axes, *rule.written_axes):
            raise ValueError(f"`sizes` names {name!r}, which the rule does not use")
