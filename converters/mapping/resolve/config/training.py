"""Compares the user's values with what the training code can have, and with what it usually has."""

from itertools import cycle, islice
from typing import Any

from converters.mapping.language.config_rules import Check, ConfigRules, Expected
from converters.mapping.language.expressions import Expression, NoValueError
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import nesting
from converters.mapping.resolve.config.model_class import stated_values
from converters.mapping.resolve.config.values import FILE, RUN, SET, Config, is_among, set_option, shown


def compare(config: Config, spec: Spec) -> None:
    """Refuses a value that the training code cannot have, and names the unusual ones in one notice."""
    rules = spec.config
    # A value that the mapping itself would write is never at fault, so an extension can follow a fork.
    given = config.keys_from(FILE, SET, RUN)
    differing = [key for key in given if not _is_one_of(config.values[key], stated_values(spec, key))]
    for key in differing:
        if key in rules.only:
            _check_is_possible(config, key, rules.only[key])
    for check in rules.checks:
        _apply_check(config, check)

    differences = []
    for key in differing:
        if config.origins[key] == RUN:
            continue  # However unusual, it is what the run had.
        usual = _usual_values(config, key, rules)
        if usual and key not in config.mentioned and not _is_one_of(config.values[key], usual):
            differences += _differences(key, config.values[key], usual)
    if differences:
        config.notices.append(
            f"Unlike the family's usual training settings: {', '.join(differences)}. "
            "Unless the run differed too, or you changed it on purpose, correct that with --set."
        )


def _is_one_of(value: Any, choices: list[Any]) -> bool:
    return is_among(_without_older_type_key(value), choices)


def _without_older_type_key(value: Any) -> Any:
    """A value without the older name of rope_scaling's rope_type, which some files have as well."""
    if isinstance(value, dict) and "rope_type" in value:
        return {key: item for key, item in value.items() if key != "type"}
    return value


def _expected_values(config: Config, key: str, expected: Expected) -> list[Any]:
    """The expected values for this model's sizes."""
    value = config.values[key]
    if expected.repeats:
        # Without a list, transformers makes the usual one.
        return [list(islice(cycle(expected.repeats), len(value)))] if isinstance(value, list) else [None]
    computed = [config.compute(expression) for expression in expected.computed]
    return [*expected.values, *dict.fromkeys(int(number) for number in computed if number is not None)]


def _check_is_possible(config: Config, key: str, expected: Expected) -> None:
    value, possible = config.values[key], _expected_values(config, key, expected)
    if not possible or _is_one_of(value, possible):
        return
    fault = f"{key} is {shown(value)}, which the training code cannot have"
    if expected.repeats:
        problem = f"{fault}: it repeats {shown(expected.repeats)}. Give {set_option(key, None)} for that"
    else:
        fixes = possible if expected.computed else possible[:1]
        problem = f"{fault}. Give {' or '.join(set_option(key, fix) for fix in fixes)}"
    config.report_departure(key, problem, notice=f"{fault}. It will run these weights with {shown(possible[0])}.")


def _apply_check(config: Config, check: Check) -> None:
    """Gives the check's error or notice, if its key has the value that it looks for and its condition holds."""
    prefix = nesting.prefix(check.key, config.nested)
    first, *steps = check.key.removeprefix(prefix).split(".")
    if not check.is_error and config.origins.get(prefix + first) == RUN:
        return  # A notice asks whether the run really had this value.
    value = _inner_value(config.values.get(prefix + first), steps)
    if (check.takes_any_value or value == check.value) and _holds(check.condition, config):
        config.mentioned.add(prefix + first)
        (config.problems if check.is_error else config.notices).append(check.message)


def _inner_value(value: Any, steps: list[str]) -> Any:
    """What some keys of objects and positions in lists lead to, or None."""
    for step in steps:
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _holds(condition: Expression | None, config: Config) -> bool:
    """A condition on a key that the config lacks does not hold."""
    try:
        return condition is None or condition.holds(config.values)
    except NoValueError:
        return False


def _usual_values(config: Config, key: str, rules: ConfigRules) -> list[Any]:
    """Empty if every value is as good as another."""
    if key.endswith("_token_id") or (key in rules.keys and rules.keys[key].is_free):
        return []
    usual = [section[key] for section in (rules.preset, rules.defaults) if key in section]
    if key in rules.usual:
        usual += _expected_values(config, key, rules.usual[key])
    return usual


def _differences(key: str, value: Any, usual: list[Any]) -> list[str]:
    """Names the entries that differ, where the usual value is an object of the same shape."""
    for candidate in usual:
        are_objects = isinstance(candidate, dict) and isinstance(value, dict)
        if are_objects and candidate.keys() == _without_older_type_key(value).keys():
            unlike = [name for name in candidate if value[name] != candidate[name]]
            return [f"{key}.{name} is {shown(value[name])} (usually {shown(candidate[name])})" for name in unlike]
    return [f"{key} is {shown(value)} (usually {' or '.join(dict.fromkeys(map(shown, usual)))})"]
