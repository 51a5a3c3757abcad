"""Checks a mapping file against the JSON Schema, and says on which line each fault lies."""

import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from converters.errors import MappingError
from converters.mapping.language.yaml_file import FORMAT_VERSION, INVALID, Node

_LONGEST_MESSAGE = 300


def validate(document: Node) -> None:
    import jsonschema

    version = document.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        place = document.place_of("version")
        raise MappingError(f"{place}: format version {version} is newer than this program. Upgrade ckpt-convert.")
    schema = json.loads(resources.files("converters.configs").joinpath("mapping.schema.json").read_bytes())
    problems = [_problem(document, error) for error in jsonschema.Draft202012Validator(schema).iter_errors(document)]
    if problems:
        raise MappingError(INVALID, problems)
    for entry in document.child("components").values():
        if entry and isinstance(entry.get("mapping"), Node):
            validate(entry["mapping"].updated(version=FORMAT_VERSION))


def _problem(document: Node, error: Any) -> str:
    path, message = list(error.absolute_path), error.message
    if error.validator == "additionalProperties":
        allowed = error.schema["properties"]
        unknown = next(key for key in error.instance if key not in allowed)
        path.append(unknown)
        message = f"unknown key. Keys here: {', '.join(allowed)}"
    keys = ".".join(map(str, path)) or "top level"
    return f"{_place(document, path)}: {keys}: {message[:_LONGEST_MESSAGE]}"


def _place(document: Node, path: Sequence[str | int]) -> str:
    """The file and line of the innermost thing along a path that has one."""
    place = document.where
    node: Any = document
    for key in path:
        parent, node = node, node[key]
        if isinstance(parent, Node):
            place = parent.place_of(key)
        elif isinstance(node, Node):
            place = node.where
    return place
