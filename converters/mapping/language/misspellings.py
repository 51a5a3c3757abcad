"""Finds the names in a user's mapping that lead nowhere. The schema cannot, since the user is free to choose them."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Sequence

from converters.mapping.language.config_rules import compile_fixed
from converters.mapping.language.expansion import VARIABLE
from converters.mapping.language.files import MappingFile
from converters.mapping.language.merging import substituted
from converters.mapping.language.yaml_file import Node, as_list
from converters.support import plugins

_WORD = re.compile(r"\w+")
# How alike two config keys must be, from 0 to 1, for one to count as a slip for the other.
_LIKENESS_OF_A_SLIP = 0.85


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
        yield from _unknown(document.child("numbering"), axes, "no rule has that index")
        yield from _unknown(document.child("sizes"), axes, "no rule has that axis")
        yield from _unknown_groups(document, groups)
        yield from _needless_removals(file, lineage)
        yield from _misspelt_config_keys(document, _declared_config_keys(merged))
        yield from _unknown_model_type(document.child("config"), lineage)


def _names_in_use(merged: Node) -> set[str]:
    """Every word of the sections that can name an axis."""
    sections = [merged.get(key) for key in ("rules", "stacks", "adjust", "layouts", "components")]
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
    layouts = document.child("layouts")
    return [document.child("ties"), *(layouts.child(name).child("join") for name in layouts)]


def _declared_config_keys(merged: Node) -> set[str]:
    config = merged.child("config")
    keys = {key for key in merged.child("sizes").values() if isinstance(key, str)}
    for section in ("keys", "fixed", "defaults", "preset", "required", "computed", "trainer_keys"):
        keys.update(config.child(section))
    for group in merged.child("optional").values():
        keys.update(group.child("present"), group.child("absent"))
    return keys


def _misspelt_config_keys(document: Node, declared: Collection[str]) -> Iterator[str]:
    """A mapping may test a key of its own, so only one that resembles a declared key is pointed out."""
    for where, key in _tested_config_keys(document):
        if key in declared:
            continue
        if close := difflib.get_close_matches(key, list(declared), n=1, cutoff=_LIKENESS_OF_A_SLIP):
            yield f"{where}: {key!r} is not among the config's `keys`. Did you mean {close[0]!r}?"


def _tested_config_keys(document: Node) -> Iterator[tuple[str, str]]:
    """Each place where a file looks at a config key, with that key."""
    config = document.child("config")
    for section in (config.child("only"), config.child("usual")):
        for key in section:
            yield section.place_of(key), key
    for check in config.get("checks", ()):
        yield check.where, check["key"].partition(".")[0]

    conditional = list(document.get("adjust", ()))
    for rule in document.get("rules", ()):
        conditional += as_list(rule.get("adjust", []))
    for section in _tie_and_join_sections(document):
        conditional += [entry for entry in section.values() if isinstance(entry, Node)]
    for entry in conditional:
        for key in as_list(entry.get("when", [])):
            yield entry.where, key


def _unknown_model_type(config: Node, lineage: Sequence[MappingFile]) -> Iterator[str]:
    """`keys_for` must name a model_type that one of the files fixes."""
    sections = [file.document.child("config").child("fixed") for file in lineage]
    for file in lineage:
        for group in file.document.child("optional").values():
            sections += [group.child("present"), group.child("absent")]
    written: set[str] = set()
    for fixed in map(compile_fixed, sections):
        if "model_type" in fixed:
            written.update(map(str, fixed["model_type"].choices))
    for model_type in as_list(config.get("keys_for", [])):
        if model_type not in written:
            yield _notice(config.place_of("keys_for"), model_type, written, "that is not the fixed model_type")


def _notice(where: str, name: str, known: Collection[str], why: str) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    suggestion = f" Did you mean {close[0]!r}?" if close else ""
    return f"{where}: {name!r} has no effect, as {why}.{suggestion}"
