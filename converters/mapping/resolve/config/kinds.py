"""Checks types and ranges, so that a config which is written loads in transformers and runs."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from converters.mapping.language.config_rules import Key, Kind
from converters.mapping.resolve.config import rope
from converters.mapping.resolve.config.values import Config, is_among, is_number, set_option, shown


class _Type(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]
    # transformers 5 takes no 1 for 1.0, nor 1.0 for 1.
    convert: Callable[[Any], Any] | None = None


def _is_count(value: Any) -> bool:
    return is_number(value) and value >= 0 and value % 1 == 0


def _is_id(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_id_or_ids(value: Any) -> bool:
    return _is_id(value) or (isinstance(value, list) and bool(value) and all(map(_is_id, value)))


def _is_labels(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return all(number.isdecimal() and isinstance(label, str) for number, label in value.items())


def _is_label_ids(value: Any) -> bool:
    return isinstance(value, dict) and {type(number) for number in value.values()} in (set(), {int}, {str})


# Those that transformers has, and that bring no weights of their own.
_ACTIVATIONS = (
    "silu", "swish", "relu", "relu2", "relu6", "leaky_relu", "tanh", "sigmoid", "linear", "mish", "laplace",
    "gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_10", "gelu_python", "gelu_accurate", "quick_gelu",
)  # fmt: skip
_ANYTHING = _Type("anything", lambda _: True)
_TYPES: dict[Kind, _Type] = {
    "any": _ANYTHING,
    "unread": _ANYTHING,
    "boolean": _Type("true or false", lambda value: isinstance(value, bool)),
    "integer": _Type("a positive whole number", lambda value: _is_count(value) and value > 0, int),
    "count": _Type("a whole number from 0 on", _is_count, int),
    "number": _Type("a positive number", lambda value: is_number(value) and value > 0, float),
    "amount": _Type("a number from 0 on", lambda value: is_number(value) and value >= 0, float),
    "fraction": _Type("a number from 0 to 1", lambda value: is_number(value) and 0 <= value <= 1, float),
    "text": _Type("a text", lambda value: isinstance(value, str)),
    "list": _Type("a list", lambda value: isinstance(value, list)),
    "object": _Type("a JSON object", lambda value: isinstance(value, dict)),
    "labels": _Type('like {"0": "no", "1": "yes"}', _is_labels),
    "label_ids": _Type('like {"no": 0, "yes": 1}', _is_label_ids),
    "token": _Type("a token id", _is_id),
    "tokens": _Type("a token id, or a list such as [2,3]", _is_id_or_ids),
    "activation": _Type(f"one of {', '.join(_ACTIVATIONS)}", lambda value: value in _ACTIVATIONS),
    "rope_scaling": _Type('like {"rope_type": "linear", "factor": 8.0}', lambda value: isinstance(value, dict)),
}
TOKEN_KINDS = ("token", "tokens")
# Older configs say this instead of null, and transformers runs them.
_NO_TOKEN = -1


def check_listed_keys(config: Config, keys: Mapping[str, Key], derived: Mapping[str, str]) -> None:
    """Holds each value to its entry in the mapping's `keys`. A mapping without any is not for transformers."""
    if not keys:
        return
    for key in config.values:
        if key in keys:
            check(config, key, keys[key])
        if key in keys and key in derived:
            _check_table(config, key, keys[key], derived[key])
        try:
            json.dumps(config.values[key], allow_nan=False)
        except ValueError:
            config.refuse(key, f"{key} holds NaN or infinity, which JSON does not have")
    _check_problem_type(config)


def _check_problem_type(config: Config) -> None:
    labels = config.values.get("id2label")
    count = len(labels) if isinstance(labels, dict) else config.values.get("num_labels")
    if count == 1 and config.values.get("problem_type") == "single_label_classification":
        config.refuse(
            "problem_type",
            "problem_type is single_label_classification, which transformers refuses for one label. "
            "Give --set problem_type=regression or --set problem_type=multi_label_classification",
        )


def check(config: Config, key: str, entry: Key) -> None:
    """Refuses a value that does not fit its entry, and gives a number the type that transformers wants."""
    value = config.values[key]
    is_no_token = entry.kind in TOKEN_KINDS and type(value) is int and value == _NO_TOKEN
    if entry.may_be_null and (value is None or is_no_token):
        return
    wanted = _TYPES[entry.kind]
    if wanted.accepts(value):
        if wanted.convert:
            value = config.values[key] = wanted.convert(value)
        fault = next(_faults(config, key, value, entry), None)
    else:
        fault = f"must be {wanted.description}{', or null' if entry.may_be_null else ''}, not {shown(value)}"
    if fault and _is_tolerated(value, entry):
        config.notices.append(f"{key} {fault}. It is written as given, since the logits do not depend on it.")
    elif fault:
        config.refuse(key, f"{key} {fault}{_advice(key, entry)}")
    elif entry.kind == "rope_scaling" and rope.shortens_the_context(value):
        config.notices.append(f"{key} has a factor below 1, which shortens the context. It is written as given.")


def require_number_type(config: Config, key: str, entry: Key) -> None:
    """Gives a number the type that transformers wants, and refuses a text in its place. The range is not checked."""
    value, wanted = config.values[key], _TYPES[entry.kind]
    if wanted.convert and wanted.accepts(value):
        config.values[key] = wanted.convert(value)
    elif wanted.convert and isinstance(value, str):
        config.refuse(key, f"{key} must be {wanted.description}, not {shown(value)}. Give --set {key}=NUMBER")


def _is_tolerated(value: Any, entry: Key) -> bool:
    is_several = entry.kind == "tokens" and isinstance(value, list) and len(value) > 0
    items = value if is_several else [value]
    takes_fractions = _TYPES[entry.kind].convert is float
    return entry.is_lenient and all(is_number(item) if takes_fractions else type(item) is int for item in items)


def _advice(key: str, entry: Key) -> str:
    if entry.hint:
        return f". {entry.hint}"
    if entry.one_of and len(entry.one_of) == 1 and entry.kind != "list":
        return f". Give {set_option(key, entry.one_of[0])}"
    if entry.kind in TOKEN_KINDS and entry.may_be_null:
        return f". If the model has no such token, {set_option(key, None)}"
    return ""


def _faults(config: Config, key: str, value: Any, entry: Key) -> Iterator[str]:
    """What is wrong with a value of the right type."""
    if entry.one_of is not None:
        for item in value if entry.kind == "list" else [value]:
            if not is_among(item, entry.one_of):
                yield f"takes only {', '.join(map(shown, entry.one_of))}, not {shown(item)}"
    if is_number(value):
        yield from _range_faults(config, value, entry)
    length = config.compute(entry.length)
    if entry.length and length is not None and isinstance(value, list | dict) and len(value) != length:
        yield f"has {len(value)} entries, but {entry.length.text} is {length:g}"
    if entry.kind in TOKEN_KINDS and is_outside_vocabulary(config, key, value):
        yield f"is {shown(value)}, but the vocabulary ends at {config.beside(key, 'vocab_size') - 1}"
    if entry.kind == "rope_scaling":
        yield from rope.scaling_faults(value, config.beside(key, "head_dim"))


def _range_faults(config: Config, value: float, entry: Key) -> Iterator[str]:
    least, most, unit = map(config.compute, (entry.at_least, entry.at_most, entry.multiple_of))
    if entry.at_least and least is not None and value < least:
        yield f"is {value}, but must be at least {_named(entry.at_least.text, least)}"
    if entry.at_most and most is not None and value > most:
        yield f"is {value}, but must be at most {_named(entry.at_most.text, most)}"
    if entry.multiple_of and unit and value % unit:
        yield f"is {value}, but transformers needs a multiple of {_named(entry.multiple_of.text, unit)}"


def _named(expression: str, result: float) -> str:
    number = f"{result:g}"
    return number if expression == number else f"{expression}, which is {number}"


def is_outside_vocabulary(config: Config, key: str, token_ids: Any) -> bool:
    size = config.beside(key, "vocab_size")
    listed = token_ids if isinstance(token_ids, list) else [token_ids]
    return isinstance(size, int) and any(isinstance(token_id, int) and token_id >= size for token_id in listed)


def _check_table(config: Config, key: str, entry: Key, source: str) -> None:
    """transformers computes a derived key, but lets a stale one in the file overrule the result."""
    table = entry.table or {}
    source_value = config.values.get(source)
    if isinstance(source_value, str) and source_value in table:
        wanted = table[source_value]
        if not is_among(config.values[key], [wanted]):
            found = shown(config.values[key])
            config.refuse(key, f"{key} is {found}, but {source} is {source_value}. Give {set_option(key, wanted)}")
