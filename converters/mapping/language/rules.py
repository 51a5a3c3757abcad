"""Compiles one entry of `rules`, with the stacks and words that it may use, and checks that it is consistent."""

import itertools
import math
from collections.abc import Collection, Mapping

from converters.mapping.language import axes, expressions
from converters.mapping.language.adjustments import compile_adjustments
from converters.mapping.language.expressions import Expression
from converters.mapping.language.names import Pattern, Template
from converters.mapping.language.spec import PART, SLOT, Place, Rule, RuleSource, Stack
from converters.mapping.language.yaml_file import Node

_MOST_TARGETS = 1000

Stacks = Mapping[str, Stack]
Words = Mapping[str, tuple[str, ...]]


def compile_words(document: Node) -> Words:
    return {axis: tuple(words) for axis, words in document.child("words").items()}


def compile_stacks(document: Node) -> Stacks:
    stacks = {}
    for index, stack in document.child("stacks").items():
        places = tuple(_place(index, place) for place in stack.get("places", ()))
        stacks[index] = Stack(stack.get("to", ""), places)
    return stacks


def _place(index: str, place: Node) -> Place:
    return Place(
        index=index,
        prefix=place["from"],
        dim=place.get("axis"),
        cycle=place.get("cycle"),
        is_last=place.get("last", False),
        is_reversed_into=place.get("reverse", False),
    )


def compile_rule(node: Node, stacks: Stacks, words: Words, sizes: Collection[str]) -> Rule:
    """Raises ValueError with what is wrong. `sizes` are the axes that the mapping's section of that name lists."""
    rule = Rule(
        where=node.where,
        sources=_sources(node, stacks, words),
        target=_target(node, stacks),
        axes=axes.parse(node["axes"]) if "axes" in node else None,
        parts_axis=next(iter(node.child("parts")), None),
        parts=_expressions(_parts(node)),
        tp=node.get("tp"),
        group=node.get("optional"),
        sibling=Template(node["with"]) if "with" in node else None,
        assumption=node.get("assume"),
        shards=node.get("shards"),
        implies=_expressions(node.child("implies")),
        adjustments=compile_adjustments(node["adjust"]) if "adjust" in node else None,
        targets=target_names(node, stacks, words),
    )
    for source in rule.sources:
        _check_indices(rule, source)
        _check_names(rule, source.pattern)
    _check_named_axes(rule)
    _check_sizes(rule, sizes)
    return rule


def _sources(node: Node, stacks: Stacks, words: Words) -> tuple[RuleSource, ...]:
    if "in" not in node:
        return (RuleSource(None, Pattern(node["from"], words)),)
    places = _stack(node, stacks).places
    return tuple(RuleSource(place, Pattern(place.prefix + node["from"], words)) for place in places)


def _target(node: Node, stacks: Stacks) -> Template:
    prefix = _stack(node, stacks).prefix if "in" in node else ""
    return Template(prefix + node["to"])


def _stack(node: Node, stacks: Stacks) -> Stack:
    stack = stacks.get(node["in"])
    if stack is None or not stack.places:
        raise ValueError(f"`stacks` gives no places for {node['in']!r}")
    return stack


def _parts(node: Node) -> Node:
    """The length of each part by its name. Only one axis has parts."""
    return next(iter(node.child("parts").values()), Node())


def _expressions(node: Node) -> dict[str, Expression]:
    return {name: expressions.parse(text) for name, text in node.items()}


def target_names(node: Node, stacks: Stacks, words: Words) -> tuple[str, ...]:
    """A rule's `to` with each of its words and parts filled in."""
    target = _target(node, stacks)
    choices = {field: words[field] for field in target.fields if field in words}
    if parts := _parts(node):
        choices[PART] = tuple(parts)
    if math.prod(map(len, choices.values())) > _MOST_TARGETS:
        raise ValueError(f"its words and parts give more than {_MOST_TARGETS} names")
    combinations = itertools.product(*choices.values())
    return tuple(target.partly(dict(zip(choices, chosen, strict=True))) for chosen in combinations)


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
    if place.cycle:
        if SLOT not in indices:
            raise ValueError(f"a place with a `cycle` needs {{{SLOT}}} in {source.pattern.text!r}")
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
    """`tp`, `parts` and `shards` each name one of the rule's axes."""
    on_both_sides = set(rule.stored_axes) & set(rule.written_axes)
    for key, axis, allowed in (
        ("tp", rule.tp, set(rule.written_axes)),
        ("parts", rule.parts_axis, on_both_sides),
        ("shards", rule.shards, on_both_sides),
    ):
        if axis is not None and axis not in allowed:
            raise ValueError(f"`{key}` names {axis!r}, which the rule's `axes` must have")
    if rule.axes and rule.tp:
        dimension = rule.axes.target.dimensions[rule.axes.target.dim_of(rule.tp)]
        outer = set(dimension[: dimension.index(rule.tp)]) - {rule.shards}
        if outer:
            raise ValueError(f"`tp` names {rule.tp!r}, which lies inside {min(outer)!r}, so a share is no single piece")


def _check_sizes(rule: Rule, sizes: Collection[str]) -> None:
    needed = list(rule.implies)
    for expression in (*rule.parts.values(), *rule.implies.values()):
        needed += expression.names
    if rule.shards:
        needed.append(rule.shards)
    for name in needed:
        if name not in sizes:
            raise ValueError(f"{name!r} is not among the mapping's `sizes`")
