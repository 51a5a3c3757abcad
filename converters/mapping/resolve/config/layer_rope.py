"""RoPE for the classes that read it by type of layer, and that the older keys reach only in part or not at all."""

from converters.mapping.language.config_rules import ConfigRules
from converters.mapping.resolve.config import rope
from converters.mapping.resolve.config.values import COMPUTED, FILE, SET, Config, is_number, set_option


def write_for_each_type(config: Config, rules: ConfigRules) -> None:
    """Writes rope_theta and rope_scaling out as rope_parameters, alike for the types in `same_rope`."""
    if not rules.same_rope:
        return
    if rope.PARAMETERS in config.values:
        # Equal entries would have been brought to the older keys.
        _report_unequal(config, rules.same_rope)
        return
    base, scaling = config.values.get(rope.BASE), config.values.get(rope.SCALING) or {"rope_type": "default"}
    if is_number(base) and isinstance(scaling, dict):
        entry = scaling | {rope.BASE: base}
        config.put(rope.PARAMETERS, {layer_type: dict(entry) for layer_type in rules.same_rope}, COMPUTED)


def _report_unequal(config: Config, layer_types: tuple[str, ...]) -> None:
    fault = f"{rope.PARAMETERS} is not the same for {' and '.join(layer_types)}, as it is in the training code"
    parameters = config.values[rope.PARAMETERS]
    entry = parameters.get(layer_types[-1]) if isinstance(parameters, dict) else None
    fix = set_option(rope.PARAMETERS, entry) if isinstance(entry, dict) else "give rope_theta and rope_scaling instead"
    config.report_departure(
        rope.PARAMETERS,
        problem=f"{fault}. For one RoPE in all layers, {fix}",
        notice=f"{fault}, which will therefore compute other outputs.",
    )
    config.remove(rope.PARAMETERS)  # So that no later check reports it again.


def refuse_older_keys(config: Config, rules: ConfigRules) -> None:
    """A class whose rope_parameters are `nested` reads no other RoPE key, so leaving one out would lose a setting."""
    if rope.PARAMETERS not in rules.nested:
        return
    read = [key for key in rules.keys if key.startswith(f"{rope.PARAMETERS}.")]
    for key in config.keys_from(FILE, SET):
        is_about_rope = key in rope.ALL_OLDER_KEYS or key.startswith(f"{rope.PARAMETERS}.")
        if is_about_rope and key not in rules.keys and config.values[key] is not None:
            config.refuse(key, f"{key} would have no effect. Remove it: this model reads only {', '.join(read)}")
