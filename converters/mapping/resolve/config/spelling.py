"""Brings --config and --set to one name for each setting, so that the right one wins whatever it was called."""

from collections.abc import Mapping
from typing import Any

from converters.errors import MappingError
from converters.mapping.language.config_rules import ConfigRules
from converters.mapping.resolve.config import nesting, rope, rope_settings, run
from converters.mapping.resolve.config.settings import Settings
from converters.mapping.resolve.config.values import FILE, RUN, SET, Config, shown


def given(rules: ConfigRules, settings: Settings) -> Config:
    """What the user says, under the keys that the mapping uses."""
    as_in_file = nesting.opened(_language_model(rules, settings.from_file), rules.nested)
    set_values = nesting.opened(settings.overrides, rules.nested)
    if rules.is_unchecked:
        set_values = rope_settings.in_spelling_of(as_in_file, set_values)
    # Respelt, a rope_parameters that --set removes would live on in the older keys.
    removed = {key for key, value in set_values.items() if value is None and key.endswith(rope.PARAMETERS)}
    from_file = respelt({key: value for key, value in as_in_file.items() if key not in removed}, rules, settings)
    from_run = respelt(settings.from_run.values, rules, settings)
    bases = [from_file, as_in_file, from_run, rules.preset, rules.defaults]
    as_set = nesting.with_entries_set(set_values, bases)
    overrides = respelt(as_set, rules, settings)

    set_keys = {*settings.overrides, *as_set}

    config = Config(nested=rules.nested, purpose=settings.purpose)
    for key, value in (from_run | from_file).items():
        is_stale = rules.derived.get(key) in overrides
        is_replaced = not set_keys.isdisjoint([key, *nesting.holders(key, rules.nested)])
        # A key that --set gives under the same name keeps its place in the file.
        if not is_stale and (key in overrides or not is_replaced):
            config.put(key, value, FILE if key in from_file else RUN)
    for key, value in overrides.items():
        config.put(key, value, SET)
    run.report_overruled(config, from_run)

    for alias, key in rules.aliases.items():
        if key in as_set and as_set[key] != overrides[key]:
            config.refuse(key, f"--set {alias} and --set {key} are one setting, but they disagree. Remove one")
    if config.purpose.checks_settings:
        _refuse_dotted_keys_that_lead_nowhere(config, rules, settings)
        rope_settings.refuse_ignored(config, rules, as_in_file, set_values, as_set)
    for key in rules.nested:
        if key in config.values:
            raise MappingError(f"The config's {key} must be a JSON object, not {shown(config.values[key])}.")
    return config


def _refuse_dotted_keys_that_lead_nowhere(config: Config, rules: ConfigRules, settings: Settings) -> None:
    for key in config.keys_from(SET):
        prefix = nesting.prefix(key, rules.nested)
        outer, dot, _ = key.removeprefix(prefix).partition(".")
        if dot and key not in rules.keys:
            fix = in_sections(settings.from_file, key) or f"all of {prefix}{outer} as JSON"
            config.refuse(key, f"--set {key} leads into no object of the config. Give {fix}")


def in_sections(from_file: Mapping[str, Any], key: str) -> str | None:
    """The full name of a key that only the config's sections have, such as text_config.head_dim."""
    name = key.partition(".")[0]
    spellings = rope.ALL_KEYS if name in rope.ALL_KEYS else {name}
    if from_file.keys() & spellings:
        return None
    return " or ".join(prefix + key for prefix in nesting.sections_with(from_file, spellings)) or None


def is_multimodal(rules: ConfigRules, settings: Settings) -> bool:
    """Whether the user's config is for a larger model, of which the mapping writes only the text model."""
    return _language_model(rules, settings.from_file) is not settings.from_file


def _language_model(rules: ConfigRules, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The text model's part of a multimodal config, which lies one level down. Any other config is given back."""
    inner = nesting.text_config(config)
    if not inner or nesting.TEXT_CONFIG in rules.nested:
        return config
    # Where the class follows from an optional group, only `keys_for` lists the model types.
    model_types = rules.fixed["model_type"].choices if "model_type" in rules.fixed else rules.keys_for
    if inner.get("model_type") not in model_types:
        return config
    token_ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
    # transformers also saves the ids that the inner config lacks, as null.
    unset = {key for key in token_ids if inner.get(key) is None}
    return token_ids | {key: value for key, value in inner.items() if key not in unset}


def respelt(values: Mapping[str, Any], rules: ConfigRules, settings: Settings) -> dict[str, Any]:
    """Values from the user or the mapping, without the mapping's aliases and what only transformers 5 reads."""
    result = nesting.opened(values, rules.nested)
    for prefix in _prefixes(rules):
        result = _with_one_rope_spelling(result, prefix, rules, settings)
    for alias, key in rules.aliases.items():
        if alias in result:
            result[key] = result.pop(alias)
    return result


def _prefixes(rules: ConfigRules) -> list[str]:
    """Those of the config itself and of each nested object, any of which may describe a model with RoPE."""
    return ["", *(f"{name}." for name in rules.nested)]


def _with_one_rope_spelling(
    values: dict[str, Any], prefix: str, rules: ConfigRules, settings: Settings
) -> dict[str, Any]:
    """Respells the RoPE keys that start with the prefix.

    A family that has rope_parameters nested keeps that form, and an unchecked config keeps its own.
    """
    if rules.is_unchecked or prefix + rope.PARAMETERS in rules.nested:
        return values
    set_keys = nesting.opened(settings.overrides, rules.nested)
    competing = nesting.under(prefix, {**rules.fixed, **rules.defaults, **rules.preset, **rules.required, **set_keys})
    competing_keys = {key.partition(".")[0] for key in competing}
    from_file = nesting.under(prefix, nesting.opened(settings.from_file, rules.nested))
    if not _needs_older_rope_keys(competing_keys, from_file):
        return values
    older = rope.in_older_keys(nesting.under(prefix, values), _sliding_layers(rules, competing_keys))
    others = {key: value for key, value in values.items() if not key.startswith(prefix)}
    return others | {prefix + key: value for key, value in older.items()}


def _sliding_layers(rules: ConfigRules, competing_keys: set[str]) -> rope.SlidingLayers:
    if rope.LOCAL_BASE in competing_keys:
        return rope.SlidingLayers.BY_LOCAL_BASE
    if rules.is_published:
        return rope.SlidingLayers.UNKNOWN
    knows_the_class = rules.model_type in rules.keys_for
    return rope.SlidingLayers.LIKE_THE_OTHERS if rules.same_rope or knows_the_class else rope.SlidingLayers.UNKNOWN


def _needs_older_rope_keys(competing_keys: set[str], from_file: Mapping[str, Any]) -> bool:
    """Whether RoPE's settings must be brought to one spelling, so that one value can win over another.

    The competing keys are those of the mapping and of --set. If none is about RoPE, the file keeps its spelling.
    """
    if competing_keys & rope.OLDER_KEYS:
        return True
    file_has_older_keys = bool(from_file.keys() & rope.OLDER_KEYS)
    return file_has_older_keys and rope.PARAMETERS in competing_keys
