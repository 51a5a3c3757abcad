"""Sees to it that transformers reads each --set of a RoPE key, whichever spelling and section the config has it in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from converters.mapping.language.config_rules import ConfigRules
from converters.mapping.resolve.config import nesting, rope
from converters.mapping.resolve.config.rope import BASE, FULL, LOCAL_BASE, PARAMETERS, SCALING, SLIDING
from converters.mapping.resolve.config.values import SET, Config

_UNSCALED = {"rope_type": "default"}


def split(key: str) -> tuple[str, str] | None:
    """The section and the RoPE key that a --set leads into, as ("text_config.", "rope_scaling"). None for any other."""
    steps = key.split(".")
    for at, step in enumerate(steps):
        if step in rope.ALL_KEYS:
            return "".join(f"{name}." for name in steps[:at]), step
    return None


def in_spelling_of(from_file: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for a class that is not known, whose config may mean something else in the other spelling.

    An older key becomes entries of the file's rope_parameters, if those hold for all layers.
    """
    places = {key: place for key in overrides if (place := split(key))}
    result = dict(overrides)
    for key, (prefix, name) in places.items():
        if name in (PARAMETERS, LOCAL_BASE) or (prefix, PARAMETERS) in places.values():
            continue
        section, value = nesting.section(from_file, prefix), overrides[key]
        parameters, is_whole_scaling = _object(section.get(PARAMETERS)), key == prefix + SCALING
        if is_whole_scaling and not value and section.get(SCALING) and not from_file.get("auto_map"):
            result[key] = dict(_UNSCALED)  # For null, some classes take a scaling of their own.
        if not parameters or rope.layer_types(parameters):
            continue
        if is_whole_scaling and isinstance(value, dict | None):
            kept = {entry: parameters[entry] for entry in rope.TOP_LEVEL_IN_VERSION_4 if entry in parameters}
            result[prefix + PARAMETERS] = kept | (value or _UNSCALED)
        elif not is_whole_scaling:
            entry = key.removeprefix(prefix).removeprefix(f"{SCALING}.")
            result[f"{prefix}{PARAMETERS}.{entry}"] = value
        else:
            continue
        if section.get(name) is None:  # A file that has both spellings keeps both.
            del result[key]
    return result


@dataclass(frozen=True)
class _Section:
    """The config itself or an object in it, such as text_config, at each step from the file to the result."""

    prefix: str
    # The RoPE keys that --set gives or leads into.
    set_names: set[str]
    in_file: Mapping[str, Any]
    as_set: Mapping[str, Any]
    result: Mapping[str, Any]

    @property
    def example(self) -> str:
        layer_types = rope.layer_types(self.in_file.get(PARAMETERS))
        if not layer_types:
            return f"--set {self.prefix}{PARAMETERS}.{BASE}=500000"
        return f"--set {self.prefix}{PARAMETERS}.{FULL if FULL in layer_types else layer_types[0]}.{BASE}=500000"


def refuse_ignored(
    config: Config,
    rules: ConfigRules,
    in_file: Mapping[str, Any],
    overrides: Mapping[str, Any],
    as_set: Mapping[str, Any],
) -> None:
    """`as_set` has the whole objects that the dotted keys among the overrides lead into."""
    places = {key: place for key in overrides if (place := split(key))}
    stages = [nesting.closed(values, rules.nested) for values in (in_file, as_set, config.values)]
    for key, (prefix, name) in places.items():
        if prefix + PARAMETERS in rules.nested:
            continue  # The mapping lists each entry that the class reads.
        set_names = {other for other_prefix, other in places.values() if other_prefix == prefix}
        section = _Section(prefix, set_names, *(nesting.section(stage, prefix) for stage in stages))
        if name not in section.as_set:
            continue  # It leads into no object, which is reported elsewhere.
        faults = _of_parameters(section, rules) if name == PARAMETERS else _of_older_key(name, section, rules)
        if fault := next(faults, None):
            config.refuse(key, f"--set {key} {fault}")
    if rules.is_published and rules.same_rope and config.origins.get(BASE) == SET and PARAMETERS not in config.values:
        types = " and ".join(rules.same_rope)
        config.refuse(BASE, f"--set {BASE} would reach only some layers. Give {PARAMETERS} as JSON, with {types}")


def _of_older_key(name: str, section: _Section, rules: ConfigRules) -> Iterator[str]:
    """Why a --set of an older key would be passed over. Each fault continues the words "--set KEY"."""
    prefix, value = section.prefix, section.as_set[name]
    # A config that leaves RoPE to its class does not show which keys the class reads.
    are_keys_known = section.in_file.keys() & {BASE, PARAMETERS} or (rules.is_published and rules.keys)
    if name == LOCAL_BASE and are_keys_known and not _has_local_base(section, rules):
        fix = f"Give one like {section.example}" if PARAMETERS in section.in_file else "Remove it"
        yield f"would have no effect, since this config has no such key. {fix}"
    parameters = section.result.get(PARAMETERS)
    if isinstance(parameters, dict) and not _is_said_by(parameters, name, value, PARAMETERS in section.set_names):
        yield (
            f"would be overruled by the config's {prefix}{PARAMETERS}. Set its entries instead, as in {section.example}"
        )
    if name == SCALING:
        yield from _of_entries(value, section.in_file.get(SCALING) or section.in_file.get(PARAMETERS), rules)


def _is_said_by(parameters: dict[str, Any], name: str, value: Any, are_both_set: bool) -> bool:
    """Whether rope_parameters is set to say the same as an older key, or the older key is only cleared away."""
    if not are_both_set or value is None:
        return are_both_set
    entry = _object(parameters.get(SLIDING if name == LOCAL_BASE else FULL, parameters))
    if name == SCALING:
        return isinstance(value, dict) and rope.agrees(value, entry)
    return bool(entry.get(BASE if name == LOCAL_BASE else name) == value)


def _of_parameters(section: _Section, rules: ConfigRules) -> Iterator[str]:
    """Why a --set of rope_parameters, or of an entry in it, would be passed over."""
    prefix, new, old = section.prefix, _object(section.as_set[PARAMETERS]), _object(section.in_file.get(PARAMETERS))
    new_types, old_types = rope.layer_types(new), rope.layer_types(old)
    changed = {name: value for name, value in new.items() if value is not None and value != old.get(name)}
    is_by_layer = bool(old_types) or _has_local_base(section, rules)
    # The mapping writes one RoPE out for each type of layer.
    is_spread = bool(rules.same_rope) and not rules.is_published and not new_types
    if changed.keys() - set(new_types) and (new_types or is_by_layer) and not is_spread:
        fix = section.example if old_types else f"--set {prefix}{BASE}=500000"
        yield f"would not reach the layers, since each type of layer has its own RoPE. Give one like {fix}"
    known_types = old_types or ((FULL, SLIDING) if is_by_layer else rules.same_rope)
    if set(new_types) - set(known_types) and rules.is_published and PARAMETERS in section.result:
        yield "would have no effect, since this config has no RoPE for such a type of layer"
    if rules.is_unchecked and new and not new_types and not old and section.in_file.keys() & rope.OLDER_KEYS:
        yield f"is not the spelling of this config. Give {prefix}{BASE} and {prefix}{SCALING} instead"
    for name in new_types:
        yield from _of_entries(new[name], old.get(name), rules)
    if not new_types:
        yield from _of_entries(new, old, rules)
    scaling = _object(section.result.get(SCALING))
    # transformers lays it over the entry of the full layers, or else takes it instead of rope_parameters.
    is_harmless = rope.agrees(scaling, _object(new.get(FULL))) if new_types else SCALING in section.set_names
    if section.result.get(PARAMETERS) and scaling and not is_harmless:
        yield f"would be overruled by the config's {prefix}{SCALING}. Add --set {prefix}{SCALING}=null"


def _of_entries(new: Any, old: Any, rules: ConfigRules) -> Iterator[str]:
    """The entries that --set has added to one RoPE, and that its type does not read."""
    new, old = _object(new), _object(old)
    rope_type = new.get("rope_type", new.get("type", "default"))
    if new.get("type") not in (old.get("type"), rope_type, None):
        yield "would have no effect, since rope_type overrules type. Set rope_type"
    if rules.keys and not rules.is_published:
        return  # The mapping's `keys` say which entries its class reads.
    for name in new:
        if name not in old and rope.is_unread(name, rope_type):
            yield f"would have no effect, since RoPE of the type {rope_type} has no {name}"


def _has_local_base(section: _Section, rules: ConfigRules) -> bool:
    known = {*rules.keys, *rules.defaults, *rules.preset, *rules.required}
    return LOCAL_BASE in section.in_file or section.prefix + LOCAL_BASE in known


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
