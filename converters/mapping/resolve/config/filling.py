"""Fills in what the mapping knows: its fixed values, defaults and preset. Says what is still missing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from converters.mapping.language import catalog
from converters.mapping.language.config_rules import Fixed, Key, Kind
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import kinds, rope
from converters.mapping.resolve.config.settings import Settings
from converters.mapping.resolve.config.spelling import respelt
from converters.mapping.resolve.config.values import CLASS, FILE, MAPPING, PRESET, SHAPES, Config, set_option, shown
from converters.mapping.resolve.matching import Matching


class FixedByGroups(NamedTuple):
    known: dict[str, Fixed]
    # The keys that only the arrays would show which --ignore has removed.
    unknowable: set[str]


def fixed_by_groups(matching: Matching) -> FixedByGroups:
    """The values that follow from which optional groups the checkpoint has."""
    fixed = FixedByGroups({}, set())
    for name, group in matching.spec.groups.items():
        if name in matching.ignored_groups:
            fixed.unknowable.update(group.absent)
        elif name in matching.groups:
            fixed.known.update(group.present)
        elif not matching.is_partial:
            fixed.known.update(group.absent)
    return fixed


def fix(config: Config, matching: Matching) -> None:
    """Writes the values that follow from the mapping, and from the optional groups that the checkpoint has."""
    spec = matching.spec
    from_groups, unknowable = fixed_by_groups(matching)
    for key, fixed in {**spec.config.fixed, **from_groups}.items():
        _fix_one(config, spec, key, fixed.choices, SHAPES if key in from_groups else MAPPING)
    if matching.is_partial:
        _assume_groups_absent(config, matching)
    for key in sorted(unknowable - config.values.keys()):
        config.refuse(key, f"{key} is missing: --ignore has removed the arrays that show it")


def _assume_groups_absent(config: Config, matching: Matching) -> None:
    """A part of a model does not show which groups the whole has, but `when` needs a value for their keys."""
    for group in matching.spec.groups.values():
        for key, fixed in group.absent.items():
            if key not in config.values:
                config.put(key, fixed.choices[0], CLASS)


def _fix_one(config: Config, spec: Spec, key: str, choices: tuple[Any, ...], origin: str) -> None:
    if key not in config.values:
        if len(choices) > 1:
            config.assumed.append(key)
            origin = MAPPING
        config.put(key, choices[0], origin)
    elif config.values[key] in choices:
        return
    elif key == "architectures" and config.origins[key] == FILE:
        # The class follows from the tensors; a borrowed config may name a sibling with another head.
        config.put(key, choices[0], origin)
    else:
        found, wanted = config.values[key], " or ".join(map(shown, choices))
        problem = f"{key} is {shown(found)} in the config, but these arrays and this mapping need {wanted}. "
        if key == "model_type" and (others := _mappings_that_write(found, spec)):
            problem += f"That model_type has its own mapping: {' or '.join(others)}. "
        hint = spec.config.keys[key].hint if key in spec.config.keys else None
        config.refuse(key, problem + (hint or f"If {spec.name} is the right mapping, {set_option(key, choices[0])}"))


def _mappings_that_write(model_type: Any, spec: Spec) -> list[str]:
    installed = [catalog.load(name) for name in catalog.names() if name != spec.name]
    return [f"--mapping {other.name}" for other in installed if model_type and other.config.model_type == model_type]


def fill_in(config: Config, spec: Spec, settings: Settings, is_named: bool) -> None:
    """Takes the defaults and the preset where the user gave nothing. The preset needs the mapping to be named."""
    rules = spec.config
    needs_whole_config = config.purpose.needs_whole_config
    # The config has its RoPE settings in a form that the older keys cannot say, and that they would overrule.
    prefixes = [key.removesuffix(rope.PARAMETERS) for key in config.values if key.endswith(rope.PARAMETERS)]
    settled = {prefix + key for prefix in prefixes for key in rope.OLDER_KEYS}
    preset = respelt(rules.preset, rules, settings)
    for key, value in (respelt(rules.defaults, rules, settings) | preset).items():
        if key in config.values:
            _check_is_like(config, key, value)
        elif key not in settled:
            config.put(key, value, PRESET if key in preset else MAPPING)
            config.assumed.append(key)
            if key in preset and not is_named and needs_whole_config:
                config.refuse(key, f"{key} is missing; --mapping {spec.name} would take {shown(value)}")
    for key, kind in rules.required.items():
        if key not in settled and needs_whole_config:
            _require(config, key, kind, rules.keys)
    for key, entry in rules.keys.items():
        if entry.rewrite and key in config.values and config.values[key] == entry.rewrite.given:
            config.put(key, entry.rewrite.written, config.origins[key])


def _check_is_like(config: Config, key: str, default: Any) -> None:
    """Holds a value to the type of its default, which is all that a mapping without `keys` says about it."""
    value = config.values[key]
    if type(default) is float and value is not None:
        kinds.check(config, key, Key("number"))
    elif type(default) in (int, bool, dict) and isinstance(value, str):
        config.refuse(key, f"{key} must be like {shown(default)}, not {shown(value)}")


def _require(config: Config, key: str, kind: Kind, listed: Mapping[str, Key]) -> None:
    hint = listed[key].hint if key in listed else None
    if config.values.get(key) is None:
        config.refuse(key, f"{key} is missing: shapes cannot show it" + (f". {hint}" if hint else ""))
    else:
        kinds.check(config, key, Key(kind, hint=hint))


def choose_adjustments(config: Config, matching: Matching) -> None:
    """Keeps the adjustments whose `when` keys are all true. A key is needed only if those before it are true."""
    for adjustment in matching.adjustments:
        not_true = [key for key in adjustment.when if config.values.get(key) is not True]
        if not_true:
            # The first of them decides, so it must really be false rather than missing or mistyped.
            _require(config, not_true[0], "boolean", matching.spec.config.keys)
        else:
            config.adjustments.append(adjustment)


def report_assumptions(config: Config) -> None:
    assumed = [f"{key}={shown(config.values[key])}" for key in config.assumed if key in config.values]
    if assumed:
        notice = f"Taken from the mapping, as no config gives them: {', '.join(assumed)}. --set changes them."
        config.notices.insert(0, notice)
