"""A config that already belongs to its model, as in a Hugging Face folder. It is checked, and written as it is."""

import difflib
from collections.abc import Iterable

from converters.mapping.language.config_rules import ConfigRules, Fixed
from converters.mapping.resolve.config import kinds, nesting, privacy, rope
from converters.mapping.resolve.config.filling import choose_adjustments, fixed_by_groups
from converters.mapping.resolve.config.screening import secret_setting
from converters.mapping.resolve.config.settings import Settings
from converters.mapping.resolve.config.spelling import in_sections
from converters.mapping.resolve.config.values import CLASS, FILE, PUBLISHED, SET, Config, set_option, shown
from converters.mapping.resolve.matching import Matching

# A multimodal model reads these at its top level too, whichever of its sections has them.
_ALSO_AT_THE_TOP = ("_token_id", "dtype", "tie_word_embeddings", "use_cache", "architectures")


def complete(config: Config, matching: Matching, settings: Settings) -> None:
    """Adds what the model's class assumes, which is not written, and holds the config to the tensors."""
    rules = matching.spec.config
    for key, value in rules.defaults.items():
        if key not in config.values:
            config.put(key, value, CLASS)
    of_groups = fixed_by_groups(matching).known
    for key, fixed in {**rules.fixed, **of_groups}.items():
        _require_fixed(config, key, fixed)
    for key in config.keys_from(SET):
        if key not in of_groups:
            _check_setting(config, key, rules, settings)
    for key in config.keys_from(FILE):
        if key in rules.keys:
            kinds.require_number_type(config, key, rules.keys[key])
    _point_out_new_entries(config, settings)
    _require_one_value_for_aliases(config, rules, settings)
    choose_adjustments(config, matching)


def written(config: Config, rules: ConfigRules, settings: Settings) -> Config:
    """The values for config.json: none that were assumed, and each under the names that the file has for it."""
    result = Config()
    for key, value in config.values.items():
        origin = config.origins[key]
        if origin == CLASS:
            continue
        aliases = [alias for alias, meaning in rules.aliases.items() if meaning == key]
        names_in_file = [name for name in (key, *aliases) if name in settings.from_file]
        for name in names_in_file or [key]:
            result.put(name, value, PUBLISHED if origin == FILE else origin)
    return result


def _require_one_value_for_aliases(config: Config, rules: ConfigRules, settings: Settings) -> None:
    """Both names are written with one value, which would silently change the other."""
    in_file = settings.from_file
    for alias, key in rules.aliases.items():
        if alias in in_file and key in in_file and in_file[alias] != in_file[key] and config.origins[key] != SET:
            config.refuse(key, f"{alias} and {key} are one setting, but they disagree. Choose with --set {key}=VALUE")


def _require_fixed(config: Config, key: str, fixed: Fixed) -> None:
    value = config.values.get(key)
    if value is None or value in fixed.choices:
        return
    wanted = fixed.choices[0]
    found = "if the config does not say" if config.origins[key] == CLASS else "in the config"
    config.refuse(
        key,
        f"{key} is {shown(value)} {found}, but these tensors need {shown(wanted)}. "
        f"If no tensor is lost, {set_option(key, wanted)}",
    )


def _check_setting(config: Config, key: str, rules: ConfigRules, settings: Settings) -> None:
    """Only --set is held to the family's keys. The file is the model's own, and may be newer than the family."""
    if privacy.is_secret(key, config.values[key]):
        config.refuse(key, secret_setting(key))
    elif key in rules.keys:
        kinds.check(config, key, rules.keys[key])
    elif (nested := in_sections(settings.from_file, key)) and not key.endswith(_ALSO_AT_THE_TOP):
        config.refuse(key, f"--set {key} would have no effect at the config's top level. Give {nested}")
    elif settings.from_file and key not in settings.from_file:
        _report_new_key(config, key, [nested] if nested else {*settings.from_file, *rules.keys})


def _point_out_new_entries(config: Config, settings: Settings) -> None:
    """Reports each --set that adds a key to an object of the config. Those of RoPE have been checked."""
    for key in settings.overrides:
        outer, dot, name = key.rpartition(".")
        section = nesting.section(settings.from_file, outer + dot)
        if dot and section and name not in section and rope.ALL_KEYS.isdisjoint(key.split(".")):
            _report_new_key(config, key, [f"{outer}.{other}" for other in section])


def _report_new_key(config: Config, key: str, known: Iterable[str]) -> None:
    nearest = difflib.get_close_matches(key, sorted(known), n=1)
    advice = f" Did you mean {nearest[0]}?" if nearest else ""
    config.notices.append(f"--set {key} adds a key that the config does not have.{advice}")
