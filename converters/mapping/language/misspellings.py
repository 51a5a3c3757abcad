"""Finds the names in a user's mapping that lead nowhere. The schema cannot, since the user is free to choose them."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Sequence

from converters.mapping.language.files import MappingFile
from converters.mapping.language.merging import VARIABLE, substituted
from converters.mapping.language.yaml_file import Node
from converters.support import plugins

_WORD = re.compile(r"\w+")


def misspellings(lineage: Sequence[MappingFile], merged: Node) -> Iterator[str]:
    """Notices rather than errors, since a part may say more than one family needs."""
    own_files = [file for file in lineage if not file.is_bundled]
    if not own_files:
        return
    groups = {rule["optional"] for rule in merged["rules"] if "optional" in rule}
    stacks = {rule["in"] for rule in merged["rules"] if "in" in rule}
    variables = set(VARIABLE.findall(json.dumps([file.document for file in lineage])))
    axes = _names_in_use(merged)
    for file in own_files:
        document = file.document
        yield from _unknown(document.child("layouts"), plugins.names("layouts"), "no layout is called that")
        yield from _unknown(document.child("stacks"), stacks, "no rule is in that stack")
        yield from _unknown(document.child("text"), variables, "nothing uses that text")
        yield from _unknown(document.child("words"), axes, "no rule has that axis")
        yield from _unknown(document.child("sizes"), axes, "no rule has that axis")
        yield from _unknown_groups(document, groups)
        yield from _needless_removals(file, lineage)


def _names_in_use(merged: Node) -> set[str]:
    """Every word of the sections that can name an axis."""
    sections = [merged.get(key) for key in ("rules", "stacks", "adjust", "layouts")]
    return set(_WORD.findall(json.dumps(sections)))


def _unknown(section: Node, known: Collection[str], why: str) -> Iterator[str]:
    for name in section:
        if name not in known:
            yield _notice(section.place_of(name), name, known, why)


def _unknown_groups(document: Node, groups: Collection[str]) -> Iterator[str]:
    for key, group in document.child("optional").items():
        named = [*group.get("drops", ()), group.get("instead_of")]
        # A family may lack a group for good, as Gemma lacks a head, and still say what follows from that.
        if "absent" not in group or difflib.get_close_matches(key, list(groups)):
            named.append(key)
        for name in named:
            if name is not None and name not in groups:
                yield _notice(group.where, name, groups, "no rule is in that optional group")


def _needless_removals(file: MappingFile, lineage: Sequence[MappingFile]) -> Iterator[str]:
    """A null under `ties` or `join` removes what another file gives under that very name."""
    text = {name: value for other in lineage for name, value in other.document.child("text").items()}
    given: set[str] = set()
    for other in lineage:
        for section in _tie_and_join_sections(other.document):
            given.update(substituted(name, text, section.where) for name, entry in section.items() if entry)
    for section in _tie_and_join_sections(file.document):
        for name, entry in section.items():
            if entry is None and substituted(name, text, section.where) not in given:
                yield _notice(section.place_of(name), name, given, "there is no such entry to remove")


def _tie_and_join_sections(document: Node) -> list[Node]:
    return [document.child("ties"), *(layout.child("join") for layout in document.child("layouts").values())]


def _notice(where: str, name: str, known: Collection[str], why: str) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    suggestion = f" Did you mean {close[0]!r}?" if close else ""
    return f"{where}: {name!r} has no effect, as {why}.{suggestion}"
