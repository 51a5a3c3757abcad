"""Turns a merged, valid document into a Spec."""

from collections.abc import Iterator
from dataclasses import replace

from converters.errors import MappingError
from converters.mapping.language import expansion
from converters.mapping.language.adjustments import compile_adjustments
from converters.mapping.language.config_rules import compile_config, compile_fixed
from converters.mapping.language.constants import compile_constant
from converters.mapping.language.definitions import Definitions
from converters.mapping.language.digest import digest
from converters.mapping.language.layouts import compile_layout, compile_ties
from converters.mapping.language.rules import compile_rules
from converters.mapping.language.spec import (
    Beside,
    Component,
    OptionalGroup,
    Provenance,
    Refusal,
    Reverse,
    Rule,
    Size,
    Spec,
)
from converters.mapping.language.yaml_file import INVALID, Node
from converters.support.globs import Globs


def compile_spec(document: Node, provenance: Provenance) -> Spec:
    definitions = Definitions.of(document)
    if not provenance.is_installed:  # A manifest's copy has not been through merging, which checks this too.
        expansion.check_rules(document.get("rules", ()), definitions)
    rules = _rules(document, definitions)
    ties = compile_ties(document)
    is_generic = document.get("generic", False)
    layouts = {name: section for name, section in document.child("layouts").items() if section}
    return Spec(
        name=provenance.name,
        is_installed=provenance.is_installed,
        description=" ".join(document.get("description", "").split()),
        is_generic=is_generic,
        as_stored=document.get("as_stored", False),
        floats_only=document.get("floats_only", False),
        is_detectable=document.get("detect", not is_generic),
        prefixes=tuple(document.get("prefixes", ())),
        sizes=_sizes(document),
        words=definitions.words,
        numbering=definitions.numbering,
        trim=frozenset(document.get("trim", ())),
        stacks=definitions.stacks,
        rules=rules,
        adjustments=compile_adjustments(document.get("adjust", [])),
        constants=tuple(map(compile_constant, document.get("constants", ()))),
        ties=ties,
        groups={name: _group(group) for name, group in document.child("optional").items()},
        ignore=Globs(document.get("ignore", ())),
        refusals=_explained(document.child("refuse")),
        omissions=_explained(document.child("leave_out")),
        components=tuple(_component(name, entry, provenance) for name, entry in document.child("components").items()),
        config=compile_config(document.child("config")),
        beside=_beside(document.child("beside")),
        layouts={name: compile_layout(section, ties, definitions.stacks) for name, section in layouts.items()},
        reverse=_reverse(document["reverse"]) if "reverse" in document else None,
        notices=provenance.notices,
        resolved=document,
        digest=digest(document),
        own_digest=provenance.own_digest,
    )


def _rules(document: Node, definitions: Definitions) -> tuple[Rule, ...]:
    """Reports the faults of all the rules at once."""
    rules: list[Rule] = []
    problems = []
    for node in document.get("rules", ()):
        try:
            rules += compile_rules(node, definitions)
        except ValueError as error:
            problems.append(f"{node.where}: {error}")
    problems += _unknown_axes(document)
    if problems:
        raise MappingError(INVALID, problems)
    return tuple(rules)


def _unknown_axes(document: Node) -> Iterator[str]:
    """The problems of the sections that name axes outside any rule."""
    sections = [(document, "trim")]
    for layout in filter(None, document.child("layouts").values()):
        sections += [(layout, "repeat"), (layout, "pad")]
    for node, key in sections:
        for axis in node.get(key, ()):
            if axis not in document.child("sizes"):
                yield f"{node.place_of(key)}: {axis!r} is not among the mapping's `sizes`"


def _sizes(document: Node) -> dict[str, Size]:
    sizes = {index: Size() for index in document.child("stacks")}
    for axis, given in document.child("sizes").items():
        sizes[axis] = Size(config_key=given) if isinstance(given, str) else Size(constant=given and int(given))
    for axis, words in document.child("words").items():
        sizes[axis] = Size(constant=len(words))
    return sizes


def _group(group: Node) -> OptionalGroup:
    return OptionalGroup(
        present=compile_fixed(group.child("present")),
        absent=compile_fixed(group.child("absent")),
        instead_of=group.get("instead_of"),
        drops=tuple(group.get("drops", ())),
    )


def _explained(section: Node) -> tuple[Refusal, ...]:
    return tuple(Refusal(why, Globs(globs)) for why, globs in section.items())


def _component(name: str, entry: Node | None, provenance: Provenance) -> Component:
    """Its mapping goes by the name of the whole, since that is the one that a user can give."""
    if not entry or not isinstance(entry.get("mapping"), Node):
        raise MappingError(INVALID, [f"the component {name!r} needs a `mapping`"])
    spec = compile_spec(entry["mapping"], replace(provenance, notices=()))
    for axis in entry.child("sizes").values():
        if axis not in spec.sizes:
            raise MappingError(INVALID, [f"{entry.place_of('sizes')}: {axis!r} is not among the component's `sizes`"])
    return Component(
        name=name,
        spec=spec,
        array_prefix=entry.get("from", "").replace("/", "."),
        tensor_prefix=entry.get("to", ""),
        config_key=entry.get("config"),
        needs=Globs(entry.get("with", ())),
        sizes=entry.child("sizes"),
    )


def _beside(section: Node) -> Beside:
    return Beside(section.get("config"), section.child("files"), section.get("notice"))


def _reverse(section: Node) -> Reverse:
    return Reverse(section.get("prefix", ""), section.get("suffix", ""), section.get("folder", ""))
