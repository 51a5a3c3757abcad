"""Finds mappings by name or path, and merges those that extend others."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, cast

from converters.errors import MappingError, reason
from converters.mapping.language import document
from converters.mapping.language.document import Node
from converters.mapping.language.spec import Spec, compile_spec
from converters.storage.base import stays_inside
from converters.support import limits, plugins
from converters.support.text import size_text

_SUFFIXES = (".yaml", ".yml", ".json")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NOT_INHERITED = ("description", "extends", "detect")
# Under these keys the lists of a file and of those it extends are joined. Any other list is replaced.
_JOINED = {"adjust", "ignore", "trim", "prefixes", "checks"}
_CONFIG_SECTIONS = ("fixed", "defaults", "preset", "required")


@cache
def _installed() -> dict[str, Traversable]:
    folders = [resources.files(plugins.load("mappings", name)) for name in plugins.names("mappings")]
    # The bundled ones come last, so that no plugin replaces them.
    files = [file for folder in [*folders, resources.files("converters.configs")] for file in folder.iterdir()]
    return {file.name.removesuffix(".yaml"): file for file in files if file.name.endswith(".yaml")}


def names() -> list[str]:
    """Files that start with an underscore are parts for others to extend."""
    return sorted(name for name in _installed() if not name.startswith("_"))


def text(name: str) -> str:
    return _installed_file(name).read_text(encoding="utf-8")


def _installed_file(name: str) -> Traversable:
    if name not in _installed():
        raise MappingError(f"There is no mapping called {name!r}. Give a .yaml file, or one of: {', '.join(names())}.")
    return _installed()[name]


def load(mapping: str | os.PathLike[str]) -> Spec:
    text = os.fspath(mapping)
    if text in _installed() or not (text.lower().endswith(_SUFFIXES) or os.sep in text or os.path.isfile(text)):
        return _load_installed(text)
    path = Path(os.path.expanduser(text))
    return compile_spec(path.name, _merged(path), is_installed=False)


@cache
def _load_installed(name: str) -> Spec:
    return compile_spec(name, _merged(name), is_installed=True)


def recorded(name: str, content: object) -> Spec:
    """The mapping that a manifest names, or the copy of a user's own that it keeps."""
    if content is None:
        return _load_installed(name)
    merged = document.parse(json.dumps(content, ensure_ascii=False).encode(), f"the manifest's copy of {name}")
    document.validate(merged)
    return compile_spec(name, merged, is_installed=False)


@cache
def _read_installed(name: str) -> Node:
    file = _installed_file(name)
    parsed = document.parse(file.read_bytes(), file.name)
    # The tests validate the bundled files, which spares every run the import of a validator.
    if not resources.files("converters.configs").joinpath(file.name).is_file():
        document.validate(parsed)
    return parsed


def _read(source: str | Path) -> Node:
    if isinstance(source, str):
        return _read_installed(source)
    try:
        with source.open("rb") as file:
            data = file.read(limits.SETTINGS_BYTES + 1)
    except (OSError, ValueError) as error:
        raise MappingError(f"Cannot read the mapping {source}: {reason(error)}.") from error
    if len(data) > limits.SETTINGS_BYTES:
        raise MappingError(f"{source} is larger than the limit of {size_text(limits.SETTINGS_BYTES)} for a mapping.")
    parsed = document.parse(data, str(source))
    document.validate(parsed)
    return parsed


def _lineage(source: str | Path, seen: set[str | Path], below: tuple[str | Path, ...]) -> Iterator[Node]:
    """Each file once, after all that it extends."""
    if source in below or len(below) >= limits.NESTING:
        raise MappingError(f"{source} extends itself, or its chain is too long. Remove an `extends`.")
    if source in seen:
        return
    seen.add(source)
    parsed = _read(source)
    parents = parsed.get("extends", [])
    for parent in [parents] if isinstance(parents, str) else parents:
        if parent.endswith(_SUFFIXES) and isinstance(source, Path) and stays_inside(parent):
            parent = source.parent / parent
        elif parent not in _installed():
            raise MappingError(
                f"{parsed.place_of('extends')}: {parent!r} is neither a .yaml file within this mapping's folder, "
                f"nor one of: {', '.join(names())}."
            )
        yield from _lineage(parent, seen, (*below, source))
    yield parsed


def _merged(source: str | Path) -> Node:
    merged = Node()
    for layer in _lineage(source, set(), ()):
        inherited = Node((key, value) for key, value in merged.items() if key not in _NOT_INHERITED)
        inherited.key_places = merged.key_places
        merged = _overlay(inherited, layer)
    merged.pop("extends", None)
    merged = cast(Node, _substituted(merged, merged.pop("text", {}), merged.where))
    merged["rules"] = _joined_rules(merged.get("rules", ()), bool(merged.get("generic")))
    return merged


def _joined_rules(files: Sequence[list[Node]], is_generic: bool) -> list[Node]:
    """A file's rules come before those that it inherits, and replace the ones for the same array."""
    every = [rule for file in files for rule in file]
    groups = {(rule.get("in"), rule["to"]): rule["optional"] for rule in reversed(every) if "optional" in rule}
    rules: list[Node] = []
    for file in files:
        taken = {(rule.get("in"), rule["from"]) for rule in rules if not is_generic}
        rules += [rule for rule in file if (rule.get("in"), rule["from"]) not in taken]
    # What a group implies, such as an untied head, must not depend on which rule gives its tensor.
    for rule in rules:
        if group := groups.get((rule.get("in"), rule["to"])):
            rule.setdefault("optional", group)
    return rules


def _substituted(value: Any, text: dict[str, str], where: str) -> Any:
    """Puts the mapping's `text` in place of each ${name}."""
    if isinstance(value, Node):
        result = Node(
            (_substituted(k, text, value.where), _substituted(v, text, value.where)) for k, v in value.items()
        )
        result.where, result.key_places = value.where, value.key_places
        return result
    if isinstance(value, list):
        return [_substituted(item, text, where) for item in value]
    if isinstance(value, str) and "${" in value:
        if unknown := set(_VARIABLE.findall(value)) - text.keys():
            raise MappingError(f"{where}: `text` does not say what ${{{unknown.pop()}}} stands for.")
        value = _VARIABLE.sub(lambda match: text[match[1]], value[: limits.NAME_LENGTH])
        if len(value) > limits.NAME_LENGTH:
            raise MappingError(f"{where}: a text is longer than the limit of {limits.NAME_LENGTH} characters.")
    return value


def _overlay(base: Node, layer: Node) -> Node:
    merged = Node(base)
    merged.where, merged.key_places = layer.where, {**base.key_places, **layer.key_places}
    # A config key that moves to another section leaves its old one.
    restated = {key for section in _CONFIG_SECTIONS for key in _keys(layer.get(section))}
    for section in merged.keys() & _CONFIG_SECTIONS if restated else ():
        merged[section] = Node((key, value) for key, value in merged[section].items() if key not in restated)
    for key, value in layer.items():
        old = merged.get(key)
        if key == "rules" and layer.get("version"):
            value = [value, *(old or ())]
        elif key in _JOINED and isinstance(old, list) and isinstance(value, list):
            value = old + value
        elif isinstance(old, Node) and isinstance(value, Node):
            value = Node(old | value) if key in _CONFIG_SECTIONS else _overlay(old, value)
        merged[key] = value
    return merged


def _keys(section: Any) -> list[str]:
    return list(section) if isinstance(section, dict) else []
