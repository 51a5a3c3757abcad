"""The part of a GGUF file's metadata that follows from the config."""

from converters.layouts.gguf.families import MetadataRule
from converters.layouts.gguf.settings import Settings

Scalar = int | float | str


def of_model(settings: Settings) -> dict[str, Scalar]:
    """By full key. A value's Python type says which type the file gives it."""
    architecture = settings.family.architecture
    values: dict[str, Scalar] = {"general.architecture": architecture, "general.type": "model"}
    for name, rule in settings.family.metadata.items():
        is_for_other_rope = rule.rope_types is not None and settings.rope_type not in rule.rope_types
        is_unset = rule.optional and settings.get(rule.key) is None
        if not is_for_other_rope and not is_unset:
            values[f"{architecture}.{name}"] = _value(rule, settings)
    return values


def _value(rule: MetadataRule, settings: Settings) -> Scalar:
    if rule.kind == "integer":
        return settings.integer(rule.key)
    if rule.kind == "number":
        return settings.number(rule.key)
    if rule.kind == "period":
        period = settings.period()
        assert period, "a config with no period has been refused"
        return period
    return str(settings.get(rule.key))
