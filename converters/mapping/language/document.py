"""Reads a mapping file's YAML, and remembers the line of everything in it."""

import json
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from types import MappingProxyType
from typing import Any, ClassVar

import yaml

from converters.errors import MappingError
from converters.support import limits

FORMAT_VERSION = 1
INVALID = "The mapping is not valid. docs/mappings.md describes the language."
# YAML 1.2's plain values. Under 1.1, 1e-5 is text and `no` is false.
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class Node(dict[str, Any]):
    """A YAML map."""

    where = "the mapping"
    key_places: Mapping[str, str] = MappingProxyType({})

    def place_of(self, key: object) -> str:
        return self.key_places.get(str(key), self.where)


class _Loader(yaml.CSafeLoader):
    file = ""
    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{text})$")) for tag, text in _PLAIN_VALUES.items()]
    }

    def construct_node(self, node: yaml.MappingNode) -> Node:
        places: dict[str, str] = {}
        for key, _ in node.value:
            place = f"{self.file}:{key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise MappingError(f"{place}: a key must be text. Put quotes around text that starts with {{ or [.")
            if key.value in places:
                raise MappingError(f"{place}: the key {key.value!r} is given twice. Remove one.")
            places[key.value] = place
        self.flatten_mapping(node)
        result = Node((key.value, self.construct_object(value, deep=True)) for key, value in node.value)
        result.where, result.key_places = f"{self.file}:{node.start_mark.line + 1}", places
        return result


_Loader.yaml_constructors = {
    tag: constructor
    for tag, constructor in yaml.CSafeLoader.yaml_constructors.items()
    if tag is None or tag.rpartition(":")[2] in ("null", "bool", "int", "float", "str", "seq")
} | {"tag:yaml.org,2002:map": _Loader.construct_node}


def parse(data: bytes, file: str) -> Node:
    try:
        _check_size(yaml.parse(data, _Loader), file)
        loader = _Loader(data)
        loader.file = file
        document = loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise MappingError(
            f"{file}:{line}: not valid YAML: {error.problem}. "
            "Use plain spaces, not tabs or no-break ones, "
            "and put quotes around text that starts with * or [, or has { inside brackets."
        ) from error
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise MappingError(f"{file} is not readable YAML ({str(error).splitlines()[0]}). Save it as UTF-8.") from error
    if not isinstance(document, Node):
        raise MappingError(f"{file}:1: a mapping is a YAML map that starts with `version: {FORMAT_VERSION}`.")
    return document


def _check_size(events: Iterable[yaml.Event], file: str) -> None:
    """Counts values and levels as they will be once aliases are expanded."""
    anchored: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int]] = []
    heights = [0]
    values = aliases = 0
    for event in events:
        size, height = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            heights.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            height = heights.pop() + 1
            anchored[anchor] = values - before, height
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchored.get(event.anchor, (1, 0))
            aliases += 1
        elif isinstance(event, yaml.ScalarEvent):
            size += len(event.value) // 64
            anchored[event.anchor] = size, 0
        values, heights[-1] = values + size, max(heights[-1], height)
        if len(opened) + height > limits.NESTING or values > limits.YAML_VALUES or aliases > limits.YAML_ALIASES:
            raise MappingError(
                f"{file} is past the limit of {limits.NESTING} levels, {limits.YAML_VALUES:,} values "
                f"or {limits.YAML_ALIASES:,} aliases. Write it more plainly."
            )


def validate(document: Node) -> None:
    import jsonschema

    version = document.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        place = document.place_of("version")
        raise MappingError(f"{place}: format version {version} is newer than this program. Upgrade ckpt-convert.")
    schema = json.loads(resources.files("converters.configs").joinpath("mapping.schema.json").read_bytes())
    problems = []
    for error in jsonschema.Draft202012Validator(schema).iter_errors(document):
        path, message = list(error.absolute_path), error.message
        if error.validator == "additionalProperties":
            allowed: Any = error.schema["properties"]
            path.append(next(key for key in error.instance if key not in allowed))  # type: ignore[attr-defined,union-attr,unused-ignore]
            message = f"unknown key. Keys here: {', '.join(allowed)}"
        problems.append(f"{_place(document, path)}: {'.'.join(map(str, path)) or 'top level'}: {message[:300]}")
    if problems:
        raise MappingError(INVALID, problems)


def _place(document: Node, path: list[str | int]) -> str:
    place = document.where
    node: Any = document
    for key in path:
        place = node.place_of(key) if isinstance(node, Node) else place
        node = node[key]
        place = node.where if isinstance(node, Node) and isinstance(key, int) else place
    return place
