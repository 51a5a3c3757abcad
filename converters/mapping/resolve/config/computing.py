"""The values that follow from others: each is written if the user gives none, and checked otherwise."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from converters.mapping.language.config_rules import Computed, ConfigRules
from converters.mapping.language.expressions import Allowance, NoValueError
from converters.mapping.resolve.config.values import COMPUTED, Config, is_among, is_number, set_option, shown
from converters.support import limits


def compute(config: Config, rules: ConfigRules, sizes: Mapping[str, int]) -> None:
    """Goes in the mapping's order, so that a value can use those before it."""
    values, allowance = ChainMap(dict(sizes), config.values), Allowance()
    for key, computed in rules.computed.items():
        try:
            value = _value(computed, values, allowance)
        except NoValueError as error:
            # After another problem this one is most likely its consequence.
            if not config.problems and config.purpose.needs_whole_config:
                config.refuse(key, f"{key} cannot be computed: {error}")
            continue
        given = config.values.get(key)
        if given is None or (given == [] and computed.for_each):
            config.put(key, value, COMPUTED)
        elif not is_among(given, [value]):
            _report_difference(config, key, computed, value)


def _value(computed: Computed, values: ChainMap[str, Any], allowance: Allowance) -> Any:
    index = computed.for_each
    if index is None:
        allowance.spend(computed.value, values, times=1)
        return _writable(computed.value.value(values))
    count = values.get(index)
    if type(count) is not int or count > limits.LAYERS:
        raise NoValueError(f"{index} is not a known size of at most {limits.LAYERS}")
    for expression in filter(None, (computed.value, computed.condition)):
        allowance.spend(expression, values, times=count)
    items = []
    for number in range(count):
        at_number = values.new_child({index: number})
        if computed.condition is None or computed.condition.holds(at_number):
            items.append(_writable(computed.value.value(at_number)))
    return items


def _writable(value: Any) -> Any:
    """Refuses what could grow without bound from one computed value to the next."""
    if type(value) in (int, float) and not is_number(value):
        raise NoValueError("the number is too large")
    if isinstance(value, list):
        if any(isinstance(item, list | dict) for item in value):
            raise NoValueError("a list may hold only plain values")
        return [_writable(item) for item in value]
    return value


def _report_difference(config: Config, key: str, computed: Computed, value: Any) -> None:
    fault = f"{key} is {shown(config.values[key])}, but this model needs {shown(value)}"
    sources = [name for name in computed.names if name in config.values]
    if sources:
        fault += f", given {', '.join(f'{name}={shown(config.values[name])}' for name in sources)}"
    config.report_departure(
        key,
        problem=f"{fault}. To have it computed, {set_option(key, None)}",
        notice=f"{fault}. The training code will run these weights that way.",
    )
