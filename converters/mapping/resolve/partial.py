"""A part of a model, such as the weights that have LoRA factors: the config must tell what its arrays cannot show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from converters.mapping.language.config_rules import Fixed
from converters.mapping.language.spec import Spec
from converters.mapping.language.stacks import Place
from converters.mapping.resolve.layers import Bound
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.sizes import Sizes


def with_groups_of_config(matching: Matching, config: Mapping[str, Any]) -> Matching:
    """Adds the optional groups that the whole model has by its config, such as a bias, which never has factors."""

    def contradictions(values: Mapping[str, Fixed]) -> int:
        return sum(key in config and config[key] not in fixed.choices for key, fixed in values.items())

    groups = matching.spec.groups
    present = {name for name, group in groups.items() if contradictions(group.present) < contradictions(group.absent)}
    return replace(matching, groups=matching.groups | present)


def check_count(spec: Spec, sizes: Sizes, axis: str, count: int, bound: Sequence[Bound]) -> None:
    """Holds the count of an index to the config's. It may be lower, unless that leaves the numbers in doubt."""
    known = sizes.shared.get(axis)
    places = [(array.match.place, array) for array in bound if array.match.place]
    in_stack = [(place, array) for place, array in places if place.index == axis]
    if known is not None and count >= known:
        sizes.learn(axis, count, "the checkpoint")
    elif any(_is_numbered_from_others(place) for place, _ in in_stack):
        sizes.problems.append(_doubt(spec.label(axis), count, known))
    elif known is None or any(_is_too_short(place, array, known) for place, array in in_stack):
        sizes.learn(axis, count, "the checkpoint")


def _doubt(key: str, count: int, known: int | None) -> str:
    if known is None:
        return f"{key} is missing: without it, the factors do not show which layers they belong to"
    return (
        f"{key} is {known}, but the factors show {count}, so it is unclear which layers they belong to. "
        "If the config is right, give the Orbax checkpoint that was tuned as --base"
    )


def _is_numbered_from_others(place: Place) -> bool:
    """Whether its layers follow those of other arrays, or lie in a cycle whose length is counted from their names."""
    has_counted_cycle = isinstance(place.cycle, str) and place.slot_dim is None
    return place.is_last or has_counted_cycle


def _is_too_short(place: Place, array: Bound, layers: int) -> bool:
    """A stacked array has a row for every whole cycle of layers, unless it holds only one kind of them."""
    if place.dim is None or place.kind:
        return False
    starts = array.layers.starts
    return len(starts) < layers // starts.step
