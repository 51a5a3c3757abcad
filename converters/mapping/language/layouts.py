"""A mapping's `ties` and `layouts` as typed data: the tensors that are made from other tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from converters.mapping.language.names import Template, escape
from converters.mapping.language.stacks import LayerKind, Stack, kind_of
from converters.mapping.language.yaml_file import Node, at

# This layout has the names that tensors have once transformers has loaded them.
IN_MEMORY = "dcp"


@dataclass(frozen=True)
class Tie:
    """A tensor that is the same as another, such as a head that shares the embedding."""

    where: str
    copy: str
    original: str
    when: tuple[str, ...]
    # Both names are written, for loaders that do not tie tensors themselves.
    is_written: bool


@dataclass(frozen=True)
class JoinRule:
    """A tensor that a consumer wants made from others, end to end and perhaps stacked along an index."""

    where: str
    target: Template
    parts: tuple[Template, ...]
    keeps_parts: bool
    kind: LayerKind | None
    when: tuple[str, ...]


@dataclass(frozen=True)
class ScalarRule:
    """A constant that a consumer wants as a tensor."""

    where: str
    target: Template
    value: float


@dataclass(frozen=True)
class LayoutRules:
    """What one consumer of split exports expects of this family."""

    joins: tuple[JoinRule, ...] = ()
    scalars: tuple[ScalarRule, ...] = ()
    # Axes that ranks may share if they are too short to divide, and axes that are padded to a multiple.
    repeat: tuple[str, ...] = ()
    pad: Mapping[str, int] = field(default_factory=dict)
    # From the start of a tensor's name to the start that the consumer knows it by.
    rename: Mapping[str, str] = field(default_factory=dict)
    # Whether the result is held to what the consumer's class is known to have.
    is_checked: bool = True


def compile_ties(document: Node) -> tuple[Tie, ...]:
    ties = {}
    # A join of the dcp layout that keeps its one part is the other way to say a tie.
    for name, join in document.child("layouts").child(IN_MEMORY).child("join").items():
        if join and join.get("keep") and len(join["from"]) == 1:
            ties[name] = Tie(join.where, name, join["from"][0], tuple(join.get("when", ())), is_written=False)
    for name, tie in document.child("ties").items():
        if tie:
            ties[name] = Tie(tie.where, name, tie["same_as"], tuple(tie.get("when", ())), tie.get("write", False))
    return tuple(ties.values())


def compile_layout(section: Node, ties: Sequence[Tie], stacks: Mapping[str, Stack]) -> LayoutRules:
    joins = _tie_joins(ties, section.get("tied", "original"))
    for target, entry in section.child("join").items():
        # An entry with a tie's name overrules what it says, and a null one removes it.
        tie = joins.pop(target, Node())
        if entry:
            joins[target] = entry.holding((tie | entry).items())
    return LayoutRules(
        joins=tuple(_join(target, entry, stacks) for target, entry in joins.items()),
        scalars=tuple(_scalar(section["scalars"], target) for target in section.child("scalars")),
        repeat=tuple(section.get("repeat", ())),
        pad=section.child("pad"),
        rename=section.child("rename"),
        is_checked=section.get("check", True),
    )


def _tie_joins(ties: Sequence[Tie], names: str) -> dict[str, Node]:
    """Entries for `join` that store each tied tensor under the names that a consumer wants: original, copy or both."""
    joins = {}
    for tie in ties:
        if names != "original" and not tie.is_written:
            join = Node({"from": [escape(tie.original)], "keep": names == "both", "when": tie.when})
            join.where = tie.where
            joins[escape(tie.copy)] = join
    return joins


def _join(target: str, entry: Node, stacks: Mapping[str, Stack]) -> JoinRule:
    with at(entry.where):
        parts = tuple(map(Template, entry["from"]))
        result = Template(target)
        kinds = {name: kind for index in result.fields if index in stacks for name, kind in stacks[index].kinds.items()}
        keeps_parts, when = entry.get("keep", False), tuple(entry.get("when", ()))
        return JoinRule(entry.where, result, parts, keeps_parts, kind_of(entry, kinds), when)


def _scalar(scalars: Node, target: str) -> ScalarRule:
    where = scalars.place_of(target)
    with at(where):
        return ScalarRule(where, Template(target), scalars[target])
