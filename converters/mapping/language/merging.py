"""Merges a mapping file with all that it extends into one document that means the same."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from converters.errors import MappingError
from converters.mapping.language.expansion import VARIABLE, check_text
from converters.mapping.language.files import MappingFile
from converters.mapping.language.inheritance import Contribution, Inheritance
from converters.mapping.language.yaml_file import Node
from converters.support import limits

_NOT_INHERITED = ("description", "detect")
# These are used up by merging, or merged apart from the rest.
_SET_ASIDE = ("extends", "text", "rules", "adjust", "components")
# A file adds to these lists. Any other list it replaces.
_JOINED_LISTS = {("ignore",), ("constants",), ("trim",), ("prefixes",), ("config", "checks"), ("config", "nested")}
# The sections of `config` that give a key's value. A key stands in only one of them, and its value is taken whole.
_VALUE_SECTIONS = ("fixed", "defaults", "preset", "required", "computed")

Path = tuple[str, ...]


def merge(lineage: Sequence[MappingFile]) -> Node:
    """Takes the files with the oldest ancestor first."""
    merged = Node()
    for file in lineage:
        merged = _overlay(_without(merged, _NOT_INHERITED), file.document, ())
    text = merged.child("text")
    if not all(file.is_bundled for file in lineage):
        check_text([file.document for file in lineage], text)
    merged = cast(Node, substituted(_without(merged, _SET_ASIDE), text, merged.where))
    if layouts := merged.child("layouts"):
        merged["layouts"] = _without(layouts, [name for name, section in layouts.items() if section is None])

    inheritance = Inheritance(merged, [_contribution(file, text) for file in lineage])
    merged["rules"] = inheritance.rules()
    if adjustments := inheritance.adjustments():
        merged["adjust"] = adjustments
    return merged


def _without(node: Node, keys: Sequence[str]) -> Node:
    return node.holding((key, value) for key, value in node.items() if key not in keys)


def _contribution(file: MappingFile, text: Mapping[str, str]) -> Contribution:
    rules = substituted(file.document.get("rules", []), text, file.document.where)
    adjustments = substituted(file.document.get("adjust", []), text, file.document.where)
    return Contribution(file, rules, adjustments)


def _overlay(inherited: Node, own: Node, path: Path) -> Node:
    """Merges two maps that lie at the same path of their documents. Neither is changed."""
    merged = own.holding(inherited.items())
    merged.key_places = {**inherited.key_places, **own.key_places}
    if path == ("config",):
        _drop_restated_keys(merged, own)
    for key, value in own.items():
        merged[key] = _merged_value(merged.get(key), value, (*path, key))
    return merged


def _merged_value(inherited: Any, own: Any, path: Path) -> Any:
    if path in _JOINED_LISTS and inherited is not None:
        return inherited + own
    if isinstance(inherited, Node) and isinstance(own, Node):
        return _overlay(inherited, own, path)
    return own


def _drop_restated_keys(config: Node, own: Node) -> None:
    """Removes what is inherited for each config key that a file gives anew, whichever section it was in."""
    restated = [key for section in _VALUE_SECTIONS for key in own.child(section)]
    for section in config.keys() & _VALUE_SECTIONS:
        config[section] = _without(config[section], restated)


def substituted(value: Any, text: Mapping[str, str], where: str) -> Any:
    """A copy of the value with the mapping's `text` in place of each ${name}."""
    if isinstance(value, Node):
        keys = substituted(list(value), text, value.where)
        items = substituted(list(value.values()), text, value.where)
        return value.holding(zip(keys, items, strict=True))
    if isinstance(value, list):
        return [substituted(item, text, where) for item in value]
    if isinstance(value, str) and "${" in value:
        return _substituted_text(value, text, where)
    return value


def _substituted_text(value: str, text: Mapping[str, str], where: str) -> str:
    for name in VARIABLE.findall(value):
        if name not in text:
            raise MappingError(f"{where}: `text` does not say what ${{{name}}} stands for.")
    result = VARIABLE.sub(lambda variable: text[variable[1]], value[: limits.NAME_LENGTH])
    if len(result) > limits.NAME_LENGTH:
        raise MappingError(f"{where}: a text is longer than the limit of {limits.NAME_LENGTH} characters.")
    return result
