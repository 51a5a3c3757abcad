"""A mapping as checked, typed data."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from converters.core.moves import Operation
from converters.errors import MappingError
from converters.mapping.language import axes, expressions
from converters.mapping.language.document import INVALID, Node
from converters.mapping.language.expressions import Expression
from converters.mapping.language.names import Pattern, Template
from converters.support.globs import Globs

# Fields with a fixed meaning: a position in a cycle of layers, and the name of one of a rule's parts.
SLOT, PART = "slot", "part"
_MOST_TARGETS = 1000


@dataclass(frozen=True, eq=False)
class Place:
    """One way in which a checkpoint may keep a stack of layers."""

    index: str
    prefix: str
    # The dimension that holds the layers, if they are not in the name.
    dim: int | None
    cycle: int | str | None
    is_last: bool
    is_reversed_into: bool


@dataclass(frozen=True, eq=False)
class Rule:
    where: str
    # What `from` becomes in each place of the rule's stack.
    sources: tuple[tuple[Place | None, Pattern], ...]
    target: Template
    axes: axes.Axes | None
    # The axis that is cut into runs, and the length of each by its name.
    parted: str | None
    parts: Mapping[str, Expression]
    tp: str | None
    group: str | None
    sibling: Template | None
    assumption: str | None
    shards: str | None
    implies: Mapping[str, Expression]
    # The tensors it can give, as names in which only numbered indices are left open.
    targets: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Adjustment:
    where: str
    tensors: Globs
    steps: tuple[tuple[Operation, Expression], ...]
    deinterleave: str | None
    when: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Spec:
    name: str
    is_installed: bool
    # The file merged with all that it extends. Sections that need no checking are read from here.
    document: Node
    rules: tuple[Rule, ...]
    adjustments: tuple[Adjustment, ...]

    def section(self, *keys: str) -> dict[str, Any]:
        node: dict[str, Any] = self.document
        for key in keys:
            node = node.get(key) or {}
        return node

    @property
    def description(self) -> str:
        return " ".join(self.document.get("description", "").split())

    @property
    def is_generic(self) -> bool:
        return bool(self.document.get("generic"))

    @cached_property
    def sizes(self) -> dict[str, str | int | None]:
        """The axes that have one size throughout the model: each one's config key, or its constant size."""
        words = {axis: len(words) for axis, words in self.section("words").items()}
        return dict.fromkeys(self.section("stacks")) | self.section("sizes") | words

    def label(self, axis: str) -> str:
        key = self.sizes.get(axis)
        return key if isinstance(key, str) else axis

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.document, sort_keys=True).encode()).hexdigest()


@contextmanager
def at(where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise MappingError(f"{where}: {error}.") from error


def compile_spec(name: str, document: Node, is_installed: bool) -> Spec:
    stacks = {index: _stack(index, stack) for index, stack in document.get("stacks", {}).items()}
    rules, problems = [], []
    for rule in document.get("rules", ()):
        try:
            rules.append(_rule(rule, stacks, document))
        except ValueError as error:
            problems.append(f"{rule.where}: {error}")
    problems += _unknown_axes(document)
    if problems:
        raise MappingError(INVALID, problems)
    adjustments = tuple(map(_adjustment, document.get("adjust", ())))
    return Spec(name, is_installed, document, tuple(rules), adjustments)


def _unknown_axes(document: Node) -> Iterator[str]:
    layouts = document.get("layouts", {}).values()
    for node, key in [(document, "trim"), *itertools.product(layouts, ("repeat", "pad"))]:
        for axis in node.get(key, ()):
            if axis not in document.get("sizes", {}):
                yield f"{node.place_of(key)}: {axis!r} is not among the mapping's `sizes`"


def _stack(index: str, stack: Node) -> tuple[str, list[Place]]:
    places = [
        Place(index, p["from"], p.get("axis"), p.get("cycle"), p.get("last", False), p.get("reverse", False))
        for p in stack.get("places", ())
    ]
    return stack.get("to", ""), places


def _rule(rule: Node, stacks: Mapping[str, tuple[str, list[Place]]], document: Node) -> Rule:
    words = document.get("words", {})
    if "in" in rule and not stacks.get(rule["in"], ("", []))[1]:
        raise ValueError(f"`stacks` gives no places for {rule['in']!r}")
    prefix, places = stacks[rule["in"]] if "in" in rule else ("", [None])
    sources = tuple((place, Pattern((place.prefix if place else "") + rule["from"], words)) for place in places)
    target = Template(prefix + rule["to"])
    parted, parts = next(iter(rule.get("parts", {}).items()), (None, {}))
    named = {field: words[field] for field in target.fields if field in words} | ({PART: list(parts)} if parts else {})
    combinations = list(itertools.islice(itertools.product(*named.values()), _MOST_TARGETS + 1))
    if len(combinations) > _MOST_TARGETS:
        raise ValueError(f"its words and parts give more than {_MOST_TARGETS} names")
    compiled = Rule(
        rule.where,
        sources,
        target,
        axes.parse(rule["axes"]) if "axes" in rule else None,
        parted,
        {part: expressions.parse(size) for part, size in parts.items()},
        rule.get("tp"),
        rule.get("optional"),
        Template(rule["with"]) if "with" in rule else None,
        rule.get("assume"),
        rule.get("shards"),
        {axis: expressions.parse(size) for axis, size in rule.get("implies", {}).items()},
        tuple(target.partly(dict(zip(named, values, strict=True))) for values in combinations),
    )
    for place, pattern in sources:
        _check_indices(compiled, place, pattern)
    _check_axes(compiled, document)
    return compiled


def _check_indices(rule: Rule, place: Place | None, pattern: Pattern) -> None:
    """Every index must come from one side and go to the other."""
    stored, written = (axes.names(side) for side in rule.axes) if rule.axes else ([], [])
    given = [*pattern.fields, *stored, *([PART] if rule.parts else [])]
    if place:
        if place.cycle and SLOT not in given:
            raise ValueError(f"a place with a `cycle` needs {{{SLOT}}} in {pattern.text!r}")
        given = [name for name in given if not (place.cycle and name == SLOT)]
        given += [place.index] if place.dim is not None else []
        if place.index not in given or place.index not in rule.target.fields:
            raise ValueError(
                f"a rule in {place.index!r} needs {{{place.index}}} in its name, and in its place or `axis`"
            )
    used = [*rule.target.fields, *written]
    for names, others, problem in ((given, used, "goes nowhere"), (used, given, "comes from nowhere")):
        for name in names:
            if name not in others or names.count(name) > 1:
                raise ValueError(f"{name!r} {problem}, or is used twice: each axis stands once on either side")
    for template in filter(None, (rule.target, rule.sibling)):
        if template.wildcards != pattern.wildcards:
            raise ValueError(f"{template.text!r} needs as many wildcards as {pattern.text!r}")
    if rule.sibling and not set(rule.sibling.fields) <= set(pattern.fields):
        raise ValueError("`with` uses an index that `from` lacks")


def _check_axes(rule: Rule, document: Node) -> None:
    stored, written = (axes.names(side) for side in rule.axes) if rule.axes else ([], [])
    for key, axis in (("tp", rule.tp), ("parts", rule.parted), ("shards", rule.shards)):
        if axis is not None and (axis not in written or (key != "tp" and axis not in stored)):
            raise ValueError(f"`{key}` names {axis!r}, which the rule's `axes` must have")
    for dim in rule.axes.target if rule.axes else ():
        if rule.tp in dim and (outer := set(dim[: dim.index(rule.tp)]) - {rule.shards}):
            raise ValueError(f"`tp` names {rule.tp!r}, which lies inside {min(outer)!r}, so a share is no single piece")
    shared = document.get("sizes", {})
    needed = [*rule.implies, *(name for size in (*rule.parts.values(), *rule.implies.values()) for name in size.names)]
    for name in [*needed, *filter(None, [rule.shards])]:
        if name not in shared:
            raise ValueError(f"{name!r} is not among the mapping's `sizes`")


def _adjustment(entry: Node) -> Adjustment:
    with at(entry.where):
        steps: Any = [(key, expressions.parse(entry[key])) for key in entry if key in ("multiply", "divide", "add")]
    tensors = Globs([entry["to"]] if isinstance(entry["to"], str) else entry["to"])
    return Adjustment(entry.where, tensors, tuple(steps), entry.get("deinterleave"), tuple(entry.get("when", ())))
