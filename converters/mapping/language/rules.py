"""Compiles one entry of `rules`."""

import itertools
import math

from converters.mapping.language import axes, expressions, rule_checks
from converters.mapping.language.adjustments import compile_adjustments
from converters.mapping.language.definitions import Definitions
from converters.mapping.language.expressions import Expression
from converters.mapping.language.names import Pattern, Template, escape
from converters.mapping.language.spec import PART, JoinedPart, Reorder, Rule, RuleSource, parts_by_tensor
from converters.mapping.language.stacks import Stack, compile_place, kind_of
from converters.mapping.language.yaml_file import Node, as_list
from converters.support import limits

_PART_FIELD = f"{{{PART}}}"


def compile_rules(node: Node, definitions: Definitions) -> list[Rule]:
    """One rule, or one for each part if `from` names the parts of a `join`. Raises ValueError with what is wrong."""
    if "join" not in node or "part" in node or _joined_parts(node):
        return [_rule(node, definitions)]
    if _PART_FIELD not in node["from"]:
        raise ValueError(f"a rule with `join` needs {_PART_FIELD} in `from`, or a `part` that says which one it gives")
    stored_parts = [part for part in node.only_value("join") if part not in node.child("fill")]
    if not stored_parts:
        raise ValueError("`fill` gives every part, so the rule takes no array. Use `constants` instead")
    nodes = [
        node.updated(part=part, **{"from": node["from"].replace(_PART_FIELD, escape(part))}) for part in stored_parts
    ]
    return [_rule(each, definitions) for each in nodes]


def _rule(node: Node, definitions: Definitions) -> Rule:
    reorder = _reorder(node.child("reorder"))
    sizes = {axis: int(size) for axis, size in node.child("sizes").items()}
    if reorder:
        count = len(reorder.stored)
        if sizes.get(reorder.axis, count) != count:
            raise ValueError(f"`reorder` names {count} positions of {reorder.axis!r}, but `sizes` gives another size")
        sizes[reorder.axis] = count
    rule = Rule(
        where=node.where,
        sources=_sources(node, definitions),
        target=_target(node, definitions),
        axes=axes.parse(node["axes"]) if "axes" in node else None,
        parts_axis=next(iter(node.child("parts")), None),
        parts=_expressions(node.only_value("parts")),
        joined_parts=_joined_parts(node),
        join=_joined_part(node),
        reorder=reorder,
        flip=tuple(as_list(node.get("flip", []))),
        sizes=sizes,
        tp=node.get("tp"),
        kind=kind_of(node, _stack(node, definitions).kinds) if "in" in node else None,
        group=node.get("optional"),
        sibling=Template(node["with"]) if "with" in node else None,
        assumption=node.get("assume"),
        shards=node.get("shards"),
        implies=_expressions(node.child("implies")),
        adjustments=compile_adjustments(node["adjust"]) if "adjust" in node else None,
        targets=target_names(node, definitions),
    )
    rule_checks.check(rule, definitions.sizes, definitions.words)
    return rule


def _sources(node: Node, definitions: Definitions) -> tuple[RuleSource, ...]:
    choices = definitions.in_arrays
    if "in" not in node:
        return (RuleSource(None, Pattern(node["from"], choices)),)
    stack = _stack(node, definitions)
    own_places = [compile_place(node["in"], place, stack.kinds) for place in node.get("places", ())]
    places = own_places or stack.places
    return tuple(RuleSource(place, Pattern(place.prefix + node["from"], choices)) for place in places)


def _target(node: Node, definitions: Definitions) -> Template:
    prefix = _stack(node, definitions).prefix if "in" in node else ""
    return Template(prefix + node["to"])


def _stack(node: Node, definitions: Definitions) -> Stack:
    stack = definitions.stacks.get(node["in"])
    if stack is None or not stack.places:
        raise ValueError(f"`stacks` gives no places for {node['in']!r}")
    return stack


def _joined_parts(node: Node) -> dict[str, tuple[str, ...]]:
    """A `join` that lists names puts some of the rule's own `parts` together again."""
    return {name: tuple(parts) for name, parts in node.child("join").items() if isinstance(parts, list)}


def _joined_part(node: Node) -> JoinedPart | None:
    if "join" not in node or _joined_parts(node):
        return None
    return JoinedPart(next(iter(node["join"])), _expressions(node.only_value("join")), node["part"], node.child("fill"))


def _reorder(section: Node) -> Reorder | None:
    for axis, text in section.items():
        before, arrow, after = text.partition("->")
        stored, written = before.split(), after.split()
        if not arrow or not stored or sorted(stored) != sorted(written) or len(set(stored)) < len(stored):
            raise ValueError("`reorder` needs the same names once on either side of '->', as in 'z r n -> r z n'")
        return Reorder(axis, tuple(stored), tuple(written))
    return None


def _expressions(node: Node) -> dict[str, Expression]:
    return {name: expressions.parse(text) for name, text in node.items()}


def target_names(node: Node, definitions: Definitions) -> tuple[str, ...]:
    """A rule's `to` with each of its words and parts filled in."""
    target = _target(node, definitions)
    choices = {field: definitions.in_tensors[field] for field in target.fields if field in definitions.in_tensors}
    if parts := node.only_value("parts"):
        choices[PART] = tuple(parts_by_tensor(parts, _joined_parts(node)))
    if math.prod(map(len, choices.values())) > limits.NAMES_PER_RULE:
        raise ValueError(f"its words and parts give more than {limits.NAMES_PER_RULE} names")
    combinations = itertools.product(*choices.values())
    return tuple(target.partly(dict(zip(choices, chosen, strict=True))) for chosen in combinations)
