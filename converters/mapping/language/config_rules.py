"""A mapping's `config` section as typed data: what config.json must, may and cannot say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from converters.mapping.language import expressions
from converters.mapping.language.expressions import Expression
from converters.mapping.language.yaml_file import Node, at

T = TypeVar("T")
Kind = Literal[
    "any", "boolean", "integer", "count", "number", "amount", "fraction", "text", "object",
    "labels", "label_ids", "token", "tokens", "activation", "rope_scaling", "list", "unread",
]  # fmt: skip
_OR_NULL = " or null"


@dataclass(frozen=True)
class Key:
    """A key that the model class reads, and the values with which the model loads and runs."""

    kind: Kind
    may_be_null: bool = False
    # For a list, these are the choices for each item.
    one_of: tuple[Any, ...] | None = None
    # A glob of tensors that the family lacks. `one_of` no longer holds once an extension writes one of them.
    unless_written: str | None = None
    at_least: Expression | None = None
    at_most: Expression | None = None
    multiple_of: Expression | None = None
    length: Expression | None = None
    # Its value for each value of the key that it is `derived` from.
    table: Mapping[str, Any] | None = None
    # A key that must be true for this one to have an effect.
    needs: str | None = None
    # For an unread key, the one that the class reads instead.
    use: str | None = None
    # For a token id, the token, in case the tokenizer's files do not say which it is.
    token: str | None = None
    # Whether any value suits the weights, so that one unlike the mapping's own is not pointed out.
    is_free: bool = False
    # What to tell a user whose value is missing or wrong.
    hint: str | None = None


@dataclass(frozen=True)
class Expected:
    """The values that a key has in training."""

    values: tuple[Any, ...] = ()
    # Values that follow from the model's sizes.
    computed: tuple[Expression, ...] = ()
    # For a list with an item for each layer, the items that repeat.
    repeats: tuple[Any, ...] = ()


@dataclass(frozen=True)
class TrainerKey:
    """A setting of the training code that changes the model, and that transformers would not read."""

    # The key that says the same to transformers, if there is one.
    use: str | None
    # Values that leave the model as this mapping exports it.
    neutral: tuple[Any, ...]
    # What to do instead, where that is more than giving another key.
    hint: str | None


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
    # The keys that the user must give.
    required: Mapping[str, Kind]
    # From another name of a key to the key.
    aliases: Mapping[str, str]
    # From a key that transformers computes to the key that it computes it from.
    derived: Mapping[str, str]
    checks: tuple[Check, ...]
    keys: Mapping[str, Key]
    # The model_type whose class `keys` describes.
    keys_for: str | None
    # Other values than these are refused.
    only: Mapping[str, Expected]
    # Other values than these are pointed out.
    usual: Mapping[str, Expected]
    trainer_keys: Mapping[str, TrainerKey]
    # The config is the model's own, so it is written as it is. `defaults` then says what the class assumes.
    is_published: bool

    @property
    def model_type(self) -> Any:
        """The model_type that the mapping writes; None if it leaves that to the user."""
        return self.fixed["model_type"].choices[0] if "model_type" in self.fixed else None


def compile_config(section: Node) -> ConfigRules:
    with at(section.where):
        return ConfigRules(
            fixed=compile_fixed(section.child("fixed")),
            defaults=section.child("defaults"),
            preset=section.child("preset"),
            required=section.child("required"),
            aliases=section.child("aliases"),
            derived=section.child("derived"),
            checks=tuple(map(_check, section.get("checks", ()))),
            keys=_compile_each(section.child("keys"), _key),
            keys_for=section.get("keys_for"),
            only=_compile_each(section.child("only"), _expected),
            usual=_compile_each(section.child("usual"), _expected),
            trainer_keys=_compile_each(section.child("trainer_keys"), _trainer_key),
            is_published=section.get("published", False),
        )


def _compile_each(entries: Node, compile_entry: Callable[[Any], T]) -> dict[str, T]:
    """Passes over null, with which an extension takes back an entry that it inherits."""
    return {key: compile_entry(entry) for key, entry in entries.items() if entry is not None}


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


def _key(entry: str | Mapping[str, Any]) -> Key:
    options: Mapping[str, Any] = {"kind": entry} if isinstance(entry, str) else entry
    kind = options.get("kind", "any")

    def expression(name: str) -> Expression | None:
        return expressions.parse(options[name]) if name in options else None

    return Key(
        kind=kind.removesuffix(_OR_NULL),
        may_be_null=kind.endswith(_OR_NULL),
        one_of=tuple(options["one_of"]) if "one_of" in options else None,
        unless_written=options.get("unless_written"),
        at_least=expression("at_least"),
        at_most=expression("at_most"),
        multiple_of=expression("multiple_of"),
        length=expression("length"),
        table=options.get("table"),
        needs=options.get("needs"),
        use=options.get("use"),
        token=options.get("token"),
        is_free=options.get("free", False),
        hint=options.get("hint"),
    )


def _expected(entry: list[Any] | Mapping[str, Any]) -> Expected:
    if isinstance(entry, list):
        return Expected(values=tuple(entry))
    computed = tuple(expressions.parse(text) for text in entry.get("computed", ()))
    return Expected(computed=computed, repeats=tuple(entry.get("repeats", ())))


def _trainer_key(entry: Mapping[str, Any]) -> TrainerKey:
    return TrainerKey(entry.get("use"), tuple(entry.get("neutral", ())), entry.get("hint"))
