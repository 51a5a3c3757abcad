"""Shares out the arrays and the config among a mapping's components.

Each component then goes through this whole stage as if it were alone, so it may be any mapping.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from converters.errors import MappingError
from converters.mapping.language.spec import Component, Spec
from converters.mapping.resolve.candidates import Candidates
from converters.weights.selection import Selection, Weight

# The start of an option in a message, up to the key.
_SET_OPTION = re.compile(r"--set '?(?=\w+=)")


class Share(NamedTuple):
    component: Component
    # Its weights, by their names without its prefix.
    selection: Selection


class Shares(NamedTuple):
    # The weights that stay with the mapping itself.
    own: Selection
    of_components: list[Share]


def share_out(spec: Spec, selection: Selection) -> Shares:
    """A weight goes to the component with the longest prefix, unless the mapping itself names it."""
    if not spec.components:
        return Shares(selection, [])
    candidates = Candidates(spec, selection.weights)
    components = _in_force(spec, selection.weights, candidates)
    shares = Shares(
        own=replace(selection, weights=[]),
        of_components=[Share(component, Selection()) for component in components],
    )
    longest_first = sorted(shares.of_components, key=lambda share: -len(share.component.array_prefix))

    for weight in selection.weights:
        found = None if _is_named_by(spec, weight, candidates) else _placed(weight, longest_first, candidates)
        if found:
            found.selection.weights.append(found.weight)
        else:
            shares.own.weights.append(weight)
    for weight in selection.ignored:
        if found := _placed(weight, longest_first, candidates):
            found.selection.ignored.append(found.weight)
    return shares


def _in_force(spec: Spec, weights: Sequence[Weight], candidates: Candidates) -> list[Component]:
    """Of the components that have the same prefix, the first whose `with` the checkpoint has."""
    chosen: dict[str, Component] = {}
    for component in spec.components:
        if component.array_prefix in chosen:
            continue
        names = [name for weight in weights if (name := _name_within(component, weight, candidates))]
        if not component.needs.unused(names):
            chosen[component.array_prefix] = component
    return list(chosen.values())


def _is_named_by(spec: Spec, weight: Weight, candidates: Candidates) -> bool:
    """Whether the mapping has a rule for a weight, or says that it is to be left out or refused."""
    spellings = candidates.spellings(weight)
    globs = [spec.ignore, *(entry.arrays for entry in (*spec.refusals, *spec.omissions))]
    return bool(candidates.matches(weight)) or any(each.match(*spellings) for each in globs)


class _Placed(NamedTuple):
    selection: Selection
    weight: Weight


def _placed(weight: Weight, shares: Sequence[Share], candidates: Candidates) -> _Placed | None:
    """The first share that a weight lies in, and the weight under its name there."""
    for component, selection in shares:
        if name := _name_within(component, weight, candidates):
            return _Placed(selection, weight._replace(name=name, former_name=None))
    return None


def _name_within(component: Component, weight: Weight, candidates: Candidates) -> str | None:
    for name in candidates.spellings(weight):
        if name.replace("/", ".").startswith(component.array_prefix):
            return name[len(component.array_prefix) :]
    return None


def nested_values(key: str, values: Mapping[str, object]) -> dict[str, object]:
    """What a config or --set gives under a key: as one object, or as `key.name` for each value."""
    whole = values.get(key) or {}
    if not isinstance(whole, Mapping):
        raise MappingError(f"The config's {key} must be a JSON object. To give one value in it, --set {key}.KEY=VALUE.")
    nested = dict(whole)
    for name, value in values.items():
        if name.startswith(f"{key}."):
            nested[name.removeprefix(f"{key}.")] = value
    return nested


def as_seen_from_outside(component: Component, message: str) -> str:
    """A component's message, with the place of its config in front of it and of each key that it says to set."""
    key = component.config_key
    if key is None:
        return message
    return f"{key}: " + _SET_OPTION.sub(lambda option: f"{option[0]}{key}.", message)
