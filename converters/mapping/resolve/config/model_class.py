"""How much of a family's `keys` holds for this export, since an extension may be for another class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from converters.mapping.language.config_rules import Key, Kind
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config.values import Config, is_among
from converters.mapping.resolve.matching import Matching

# Another class may know more activations and scalings, and may take 0 for "off".
_WIDER_KINDS: dict[Kind, Kind] = {
    "activation": "text",
    "rope_scaling": "object",
    "integer": "count",
    "number": "amount",
}


@dataclass(frozen=True)
class ModelClass:
    """What is known of the class that will read config.json."""

    keys: Mapping[str, Key]
    # It reads no other keys than these.
    is_complete: bool
    # It comes with the model rather than with transformers, so it may read anything.
    is_custom_code: bool


def describe(config: Config, matching: Matching) -> ModelClass:
    """Needs the config's fixed values, which name the class."""
    rules = matching.spec.config
    has_listed_type = _model_type(config, matching.spec) in rules.keys_for
    has_other_class = _names_another_class(config, rules.keys)
    has_auto_map = bool(config.values.get("auto_map"))
    is_custom_code = has_other_class and has_auto_map
    if has_listed_type and not is_custom_code:
        keys = {key: _as_extended(key, entry, matching) for key, entry in rules.keys.items()}
    else:
        keys = {key: _kind_alone(entry) for key, entry in rules.keys.items() if entry.kind != "unread"}
    is_complete = has_listed_type and not has_other_class and not has_auto_map
    return ModelClass(keys, is_complete, is_custom_code)


def _model_type(config: Config, spec: Spec) -> Any:
    """The one that the mapping writes for this checkpoint, where it may follow from an optional group."""
    model_type = config.values.get("model_type")
    return model_type if model_type in stated_values(spec, "model_type") else spec.config.model_type


def stated_values(spec: Spec, key: str) -> list[Any]:
    """The values that the mapping itself may write under a key."""
    rules = spec.config
    values = [section[key] for section in (rules.defaults, rules.preset) if key in section]
    fixed_sections = [rules.fixed]
    for group in spec.groups.values():
        fixed_sections += [group.present, group.absent]
    for section in fixed_sections:
        if key in section:
            values += section[key].choices
    return values


def _names_another_class(config: Config, keys: Mapping[str, Key]) -> bool:
    listed = keys["architectures"].one_of if "architectures" in keys else None
    named = config.values.get("architectures")
    if listed is None or not isinstance(named, list):
        return False
    return any(name not in listed for name in named)


def _kind_alone(entry: Key) -> Key:
    """What a key of this name is like in any class."""
    return Key(_WIDER_KINDS.get(entry.kind, entry.kind), may_be_null=True, token=entry.token)


def _as_extended(key: str, entry: Key, matching: Matching) -> Key:
    """The entry without its `one_of`, if the mapping has gone beyond those values."""
    if entry.one_of is None:
        return entry
    stated = [value for value in stated_values(matching.spec, key) if value is not None]
    if entry.kind == "list":
        stated = [item for value in stated if isinstance(value, list) for item in value]
    states_another_value = any(not is_among(value, entry.one_of) for value in stated)
    asks_the_user = key in matching.spec.config.required
    if states_another_value or asks_the_user or _writes(matching, entry.unless_written):
        return replace(entry, one_of=None)
    return entry


def _writes(matching: Matching, glob: str | None) -> bool:
    if glob is None:
        return False
    rules = {match.rule for choice in matching.choices for match in choice}
    return any(fnmatchcase(tensor, glob) for rule in rules for tensor in rule.targets)
