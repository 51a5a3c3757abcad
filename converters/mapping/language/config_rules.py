"""A mapping's `config` section as typed data: what config.json must, may and cannot say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, TypeVar

from converters.mapping.language import expressions
from converters.mapping.language.expressions import Expression
from converters.mapping.language.yaml_file import Node, as_list, at

T = TypeVar("T")
Kind = Literal[
    "any", "boolean", "integer", "count", "number", "amount", "fraction", "text", "object",
    "labels", "label_ids", "token", "tokens", "activation", "rope_scaling", "list", "unread",
]  # fmt: skip
_OR_NULL = " or null"


@dataclass(frozen=True)
class Rewrite:
    """A value that the class would take for something else than its user means, and what to write instead."""

    given: Any
    written: Any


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
    # Whether the model runs with any number here, so that one out of range is a notice and no error.
    is_lenient: bool = False
    # What to tell a user whose value is missing or wrong.
    hint: str | None = None
    rewrite: Rewrite | None = None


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

    # Dots lead into objects, as in "rope_scaling.rope_type".
    key: str
    value: Any
    # The condition alone decides.
    takes_any_value: bool
    condition: Expression | None
    is_error: bool
    message: str


@dataclass(frozen=True)
class Computed:
    """A value that follows from sizes and other values."""

    value: Expression
    # If this axis is given, the result is a list with an item for each of its positions that meets the condition.
    for_each: str | None = None
    condition: Expression | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.value.names + (self.condition.names if self.condition else ())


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
    # The model types whose classes `keys` describes.
    keys_for: tuple[str, ...]
    computed: Mapping[str, Computed]
    # The objects whose entries the other sections name with dotted keys.
    nested: tuple[str, ...]
    # The types of layer that all get the one RoPE of rope_theta and rope_scaling, in rope_parameters.
    same_rope: tuple[str, ...]
    # Other values than these are refused.
    only: Mapping[str, Expected]
    # Other values than these are pointed out.
    usual: Mapping[str, Expected]
    trainer_keys: Mapping[str, TrainerKey]
    # The config is the model's own, so it is written as it is. `defaults` then says what the class assumes.
    is_published: bool

    @property
    def is_unchecked(self) -> bool:
        """Whether the config is a published one, for a class that no family describes."""
        return self.is_published and not self.keys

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
            required=_compile_each(section.child("required"), lambda kind: kind),
            aliases=section.child("aliases"),
            derived=section.child("derived"),
            checks=_checks(section.get("checks", [])),
            keys=_compile_each(section.child("keys"), _key),
            keys_for=tuple(as_list(section.get("keys_for", []))),
            computed=_compile_each(section.child("computed"), _computed),
            nested=_with_outer_objects(section.get("nested", [])),
            same_rope=tuple(section.get("same_rope", ())),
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


def _with_outer_objects(nested: list[str]) -> tuple[str, ...]:
    """An object can be opened only if those around it are."""
    names: list[str] = []
    for name in nested:
        names += key_and_holders(name)
    return tuple(dict.fromkeys(names))


def key_and_holders(key: str) -> list[str]:
    """The keys on the way to a dotted key, and that key: a, a.b and a.b.c."""
    return list(accumulate(key.split("."), lambda outer, inner: f"{outer}.{inner}"))


def _checks(entries: list[Node]) -> tuple[Check, ...]:
    """An entry whose message is null takes back the earlier ones for the same key and value."""
    checks: list[Check] = []
    for entry in entries:
        key, value = entry["key"], entry.get("is")
        is_error = "error" in entry
        message = entry["error"] if is_error else entry["notice"]
        if message is None:
            checks = [check for check in checks if (check.key, check.value) != (key, value)]
        else:
            checks.append(Check(key, value, "is" not in entry, _condition(entry), is_error, message))
    return tuple(checks)


def _computed(entry: str | float | Mapping[str, Any]) -> Computed:
    if isinstance(entry, Mapping):
        return Computed(expressions.parse(entry["value"]), entry["for_each"], _condition(entry))
    return Computed(expressions.parse(entry))


def _condition(entry: Mapping[str, Any]) -> Expression | None:
    return expressions.parse(entry["if"]) if "if" in entry else None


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
        is_lenient=options.get("lenient", False),
        hint=options.get("hint"),
        rewrite=Rewrite(options["rewrite"]["from"], options["rewrite"]["to"]) if "rewrite" in options else None,
    )


def _expected(entry: list[Any] | Mapping[str, Any]) -> Expected:
    if isinstance(entry, list):
        return Expected(values=tuple(entry))
    computed = tuple(expressions.parse(text) for text in entry.get("computed", ()))
    return Expected(computed=computed, repeats=tuple(entry.get("repeats", ())))


def _trainer_key(entry: Mapping[str, Any]) -> TrainerKey:
    return TrainerKey(entry.get("use"), tuple(entry.get("neutral", ())), entry.get("hint"))
