"""A mapping's `config` section as typed data: what config.json must, may and cannot say."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from converters.mapping.language.yaml_file import Node


@dataclass(frozen=True)
class Fixed:
    """The values that a key may have. The first is written if the user gives none."""

    choices: tuple[Any, ...]


@dataclass(frozen=True)
class Check:
    """An error or a notice for when a key has some value."""

    # The keys that lead to the value, such as ("rope_scaling", "rope_type").
    path: tuple[str, ...]
    value: Any
    is_error: bool
    message: str


@dataclass(frozen=True)
class ConfigRules:
    fixed: Mapping[str, Fixed]
    defaults: Mapping[str, Any]
    # Defaults that count only if the user named the mapping.
    preset: Mapping[str, Any]
    # From each key that the user must give to its kind, such as "integer".
    required: Mapping[str, str]
    # From another name of a key to the key.
    aliases: Mapping[str, str]
    # From a key that transformers computes to the key that it computes it from.
    derived: Mapping[str, str]
    checks: tuple[Check, ...]


def compile_config(section: Node) -> ConfigRules:
    return ConfigRules(
        fixed=compile_fixed(section.child("fixed")),
        defaults=section.child("defaults"),
        preset=section.child("preset"),
        required=section.child("required"),
        aliases=section.child("aliases"),
        derived=section.child("derived"),
        checks=tuple(map(_check, section.get("checks", ()))),
    )


def compile_fixed(values: Node) -> dict[str, Fixed]:
    return {key: Fixed(_choices(value)) for key, value in values.items()}


def _choices(value: Any) -> tuple[Any, ...]:
    if isinstance(value, dict) and "one_of" in value:
        return tuple(value["one_of"])
    return (value,)


def _check(entry: Node) -> Check:
    is_error = "error" in entry
    message = entry["error"] if is_error else entry["notice"]
    return Check(tuple(entry["key"].split(".")), entry["is"], is_error, message)
