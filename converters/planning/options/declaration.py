"""What is said about an option where it is declared. The declarations themselves are in __init__.py."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from converters.planning.options import values
from converters.planning.options.values import Parser

Command = Literal["export", "batch", "verify", "inspect", "draft", "hf2orbax", "load_into", "push"]
EXPORTS: tuple[Command, ...] = ("export", "batch")
# The commands that can find a mapping from a PyTorch module.
WITH_TWIN: tuple[Command, ...] = (*EXPORTS, "draft", "load_into")

# What an option has to do with the files that are written:
#   none      nothing, as with --workers; or a file that it names counts instead, as with --config.
#   shapes    it changes them, so a batch takes an export that was made with another value for outdated.
#   recorded  it also stands under "options" in conversion.json, and `verify --source` applies it again.
#   recorded if given   the same, but an export without it keeps the hashes that earlier releases gave it.
Effect = Literal["none", "shapes", "recorded", "recorded if given"]


@dataclass(frozen=True)
class Declaration:
    # The heading and the line in --help.
    group: str
    help: str
    # What stands for the value in --help. A switch has none.
    metavar: str | None
    parse: Parser
    default: Any
    commands: tuple[Command, ...]
    effect: Effect
    is_repeatable: bool
    # What the manifest gets in place of the value.
    record: Callable[[Any], Any]


def option(
    group: str,
    help: str,
    metavar: str | None = None,
    parse: Parser = values.switch,
    *,
    default: Any = None,
    commands: tuple[Command, ...] = EXPORTS,
    effect: Effect = "none",
    is_repeatable: bool = False,
    record: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """A dataclass field that carries its declaration. Without a metavar it is a switch, which is off by default."""
    if metavar is None and default is None:
        default = False
    declaration = Declaration(group, help, metavar, parse, default, commands, effect, is_repeatable, record)
    return field(default_factory=lambda: copy(default), metadata={"declaration": declaration})


def declarations_of(options: Any) -> dict[str, Declaration]:
    """The declarations of a dataclass's fields, by keyword."""
    return {each.name: each.metadata["declaration"] for each in fields(options)}


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
