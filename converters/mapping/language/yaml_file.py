"""Reads a mapping file's YAML, and remembers the line of everything in it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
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
_PLAIN_TAGS = ("null", "bool", "int", "float", "str", "seq")
# A long text counts as several values.
_CHARACTERS_PER_VALUE = 64


class Node(dict[str, Any]):
    """A YAML map that knows its file and line, and those of its keys."""

    where = "the mapping"
    key_places: Mapping[str, str] = MappingProxyType({})

    def place_of(self, key: object) -> str:
        return self.key_places.get(str(key), self.where)

    def child(self, key: str) -> "Node":
        """The map under a key. An absent one is empty."""
        return self.get(key) or Node()

    def only_value(self, key: str) -> Any:
        """The one entry of the map under a key, such as the lengths under `parts`. An absent one is empty."""
        return next(iter(self.child(key).values()), Node())

    def holding(self, entries: Iterable[tuple[str, Any]]) -> "Node":
        """A map in the same place with other entries."""
        node = Node(entries)
        node.where, node.key_places = self.where, self.key_places
        return node

    def updated(self, **entries: Any) -> "Node":
        return self.holding((self | entries).items())


def as_list(value: Any) -> list[Any]:
    """Where the language takes a list, a single entry may stand alone."""
    return value if isinstance(value, list) else [value]


@contextmanager
def at(where: str) -> Iterator[None]:
    """Reports a ValueError as a fault of the mapping at this place."""
    try:
        yield
    except ValueError as error:
        raise MappingError(f"{where}: {error}.") from error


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
        result.where = f"{self.file}:{node.start_mark.line + 1}"
        result.key_places = places
        return result


# The constructor of the tag None refuses every tag that is not listed.
_Loader.yaml_constructors = {
    tag: constructor
    for tag, constructor in yaml.CSafeLoader.yaml_constructors.items()
    if tag is None or tag.rpartition(":")[2] in _PLAIN_TAGS
} | {"tag:yaml.org,2002:map": _Loader.construct_node}


def parse(data: bytes, file: str, is_trusted: bool = False) -> Node:
    try:
        if not is_trusted:
            check_size(yaml.parse(data, _Loader), file)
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


@dataclass
class _Extent:
    """How large a value is once its aliases are expanded."""

    values: int = 1
    levels: int = 0
    anchor: str | None = None


def check_size(events: Iterable[yaml.Event], file: str) -> None:
    """Refuses a document past the limits before it is built, since a few aliases can expand to billions of values."""
    anchored: dict[str | None, _Extent] = {}
    # The document itself, and the lists and maps that have begun and not ended.
    enclosing = [_Extent()]
    values = aliases = 0
    for event in events:
        extent = _Extent()
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append(_Extent(levels=1, anchor=event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            extent = enclosing.pop()
            anchored[extent.anchor] = extent
        elif isinstance(event, yaml.AliasEvent):
            extent = anchored.get(event.anchor, extent)
            aliases += 1
        elif isinstance(event, yaml.ScalarEvent):
            extent.values += len(event.value) // _CHARACTERS_PER_VALUE
            anchored[event.anchor] = extent
        enclosing[-1].values += extent.values
        enclosing[-1].levels = max(enclosing[-1].levels, extent.levels + 1)
        # The values inside a list or map were counted as they came.
        values += 1 if isinstance(event, yaml.CollectionEndEvent) else extent.values
        depth = len(enclosing) - 1 + extent.levels
        if depth > limits.NESTING or values > limits.YAML_VALUES or aliases > limits.YAML_ALIASES:
            raise MappingError(
                f"{file} is past the limit of {limits.NESTING} levels, {limits.YAML_VALUES:,} values "
                f"or {limits.YAML_ALIASES:,} aliases. Write it more plainly."
            )


class _Dumper(yaml.SafeDumper):
    """Writes YAML that the loader above reads back as it was."""

    yaml_implicit_resolvers: ClassVar[Any] = _Loader.yaml_implicit_resolvers  # type: ignore[misc]

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


_Dumper.add_representer(Node, _Dumper.represent_dict)


def as_text(document: Mapping[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=130)
