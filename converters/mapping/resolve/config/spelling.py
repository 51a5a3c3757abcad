"""Brings --config and --set to one name for each setting, so that the right one wins whatever it was called."""

from collections.abc import Mapping
from typing import Any

from converters.errors import MappingError
from converters.mapping.language.config_rules import ConfigRules
from converters.mapping.resolve.config import rope
from converters.mapping.resolve.config.settings import Settings
from converters.mapping.resolve.config.values import FILE, SET, Config


def given(rules: ConfigRules, settings: Settings) -> Config:
    """What the user says, under the keys that the mapping uses."""
    from_file = respelt(_language_model(rules, settings.from_file), rules, settings)
    overrides = respelt(settings.overrides, rules, settings)
    config = Config()
    for key, value in from_file.items():
        is_stale = rules.derived.get(key) in overrides
        if not is_stale:
            config.put(key, value, FILE)
    for key, value in overrides.items():
        config.put(key, value, SET)

    for alias, key in rules.aliases.items():
        if key in settings.overrides and settings.overrides[key] != overrides[key]:
            config.refuse(key, f"--set {alias} and --set {key} are one setting, but they disagree. Remove one")
    if rope.PARAMETERS in from_file and (beaten := overrides.keys() & rope.OLDER_KEYS):
        raise MappingError(f"The config's {rope.PARAMETERS} would overrule --set {min(beaten)}. Edit the file instead.")
    return config


def _language_model(rules: ConfigRules, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The text model's part of a multimodal config, which lies one level down. Any other config is given back."""
    inner = config.get("text_config")
    if not isinstance(inner, dict) or inner.get("model_type", "") != rules.model_type:
        return config
    token_ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
    # transformers also saves the ids that the inner config lacks, as null.
    unset = {key for key in token_ids if inner.get(key) is None}
    return token_ids | {key: value for key, value in inner.items() if key not in unset}


def respelt(values: Mapping[str, Any], rules: ConfigRules, settings: Settings) -> dict[str, Any]:
    """Values from the user or the mapping, without the mapping's aliases and what only transformers 5 reads."""
    result = dict(values)
    competing_keys = {*rules.fixed, *rules.defaults, *rules.preset, *rules.required, *settings.overrides}
    if _needs_older_rope_keys(competing_keys, settings.from_file):
        result = rope.in_older_keys(result, has_local_base=rope.LOCAL_BASE in competing_keys)
    for alias, key in rules.aliases.items():
        if alias in result:
            result[key] = result.pop(alias)
    return result


def _needs_older_rope_keys(competing_keys: set[str], from_file: Mapping[str, Any]) -> bool:
    """Whether RoPE's settings must be brought to one spelling, so that one value can win over another.

    The competing keys are those of the mapping and of --set. If none is about RoPE, the file keeps its spelling.
    """
    if competing_keys & rope.OLDER_KEYS:
        return True
    file_has_older_keys = bool(from_file.keys() & rope.OLDER_KEYS)
    return file_has_older_keys and rope.PARAMETERS in competing_keys
