"""Settles on one rule for each array, with the layers that it holds and the sizes of its axes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from converters.core.meshes import mesh_axes
from converters.mapping.language.spec import SLOT, Place, Spec
from converters.mapping.resolve.matching import Match, Matching
from converters.mapping.resolve.sizes import DEFAULT, Fit, Sizes
from converters.support.text import fold


class Bound(NamedTuple):
    match: Match
    fit: Fit
    # The number of each index in the array's name. The stack's own index is in `layers` instead.
    indices: Mapping[str, int]
    # The layer in each row of a stacked array, or the only one.
    layers: range


@dataclass
class Binding:
    bound: list[Bound]
    sizes: Sizes
    problems: list[str]
    notices: list[str]


def bind(matching: Matching, config: Mapping[str, Any]) -> Binding:
    spec, sizes = matching.spec, Sizes(matching.spec)
    fits: dict[object, Fit] = {}

    def fit_of(match: Match) -> Fit:
        key = match.rule, match.place, match.shape
        if key not in fits:
            example = f"{match.leaf.stored_name} {list(match.leaf.array.shape)}"
            fits[key] = Fit.of(match.rule, match.rule.axes.source if match.rule.axes else (), match.shape, example)
        return fits[key]

    choices = [{fit_of(match): match for match in choice} for choice in matching.choices]
    problems, notices = _settle_shards(spec, sizes, [choice[0] for choice in matching.choices], config)
    _narrow(choices, sizes, is_final=False)
    notices += sizes.adopt(config)
    _narrow(choices, sizes, is_final=True)
    torn = [list(choice.values()) for choice in choices if len(choice) > 1]
    for label, (first, *_) in fold(torn, lambda matches: matches[0].leaf.stored_name, len):
        places = " and ".join(dict.fromkeys(match.rule.where for match in first))
        problems.append(f"{label} fits {places} in several ways, and its shape cannot decide. Restate the right one")

    chosen = [next(iter(choice.items())) for choice in choices]
    problems += sizes.undecided({fit: None for fit, _ in chosen if fit.equations})
    bound = _number(spec, chosen)
    _count_indices(spec, sizes, bound)
    return Binding(bound, sizes, [*sizes.problems, *problems], notices)


def _narrow(choices: list[dict[Fit, Match]], sizes: Sizes, is_final: bool) -> None:
    """Learns sizes from the arrays that have one rule left, and strikes out the rules that those contradict."""
    while True:
        sizes.propagate(list({fit: None for choice in choices if len(choice) == 1 for fit in choice}))
        open_choices = [choice for choice in choices if len(choice) > 1]
        allowed = {fit for fit in {fit for choice in open_choices for fit in choice} if sizes.allows(fit)}
        # All arrays have their layers in the same place, so one that rules a place out does so for the others.
        ruled_out: set[Place | None] = set()
        for choice in open_choices:
            if possible := {match.place for fit, match in choice.items() if fit in allowed}:
                ruled_out |= {match.place for match in choice.values()} - possible
        changed = False
        for choice in open_choices:
            keep = [fit for fit, match in choice.items() if fit in allowed and match.place not in ruled_out - {None}]
            # If none is left, the first shows the contradiction.
            keep = keep or list(choice)[: 1 if is_final else None]
            for fit in choice.keys() - keep:
                del choice[fit]
                changed = True
        if not changed:
            return


def _settle_shards(
    spec: Spec, sizes: Sizes, matches: Sequence[Match], config: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """An array that was fused on each device separately has one group of parts per device."""
    for match in matches:
        axis, rule = match.rule.shards, match.rule
        if axis and rule.axes and config.get(key := spec.label(axis)) is None:
            dim = match.stored_dim(next(dim for dim, names in enumerate(rule.axes.source) if axis in names))
            sharding = match.leaf.array.sharding or {}
            ways = math.prod(sharding.get("mesh", {}).get(name, 1) for name in mesh_axes(sharding).get(dim, ()))
            sizes.learn(axis, 1, DEFAULT)
            fused = f"{match.leaf.stored_name} is fused per device"
            if ways > 1:
                return [f"{key} is missing: {fused} and was saved in {ways} shards. Set it as training had it"], []
            return [], [f"{fused}, and is taken to be whole. If training sharded its heads N ways: --set {key}=N."]
    return [], []


def _number(spec: Spec, chosen: Sequence[tuple[Fit, Match]]) -> list[Bound]:
    words = spec.section("words")

    def numbers(match: Match) -> dict[str, int]:
        return {name: words[name].index(text) if name in words else int(text) for name, text in match.fields.items()}

    numbered = [(fit, match, numbers(match)) for fit, match in chosen]
    slots: dict[Place | None, int] = defaultdict(int)
    for _, match, indices in numbered:
        slots[match.place] = max(slots[match.place], indices.get(SLOT, 0) + 1)

    bound, ends = [], defaultdict[str, int](int)
    for fit, match, indices in numbered:
        layers, place = range(1), match.place
        if place:
            cycle = slots[place] if isinstance(place.cycle, str) else place.cycle or 1
            first = indices.pop(place.index, 0) * cycle + (indices.pop(SLOT) if place.cycle else 0)
            rows = 1 if place.dim is None else match.leaf.array.shape[place.dim]
            layers = range(first, first + rows * cycle, cycle)
            if layers and not place.is_last:
                ends[place.index] = max(ends[place.index], layers[-1] + 1)
        bound.append(Bound(match, fit, indices, layers))
    for position, item in enumerate(bound):
        if (place := item.match.place) and place.is_last:
            shift, layers = ends[place.index], item.layers
            bound[position] = item._replace(layers=range(layers.start + shift, layers.stop + shift, layers.step))
    return bound


def _count_indices(spec: Spec, sizes: Sizes, bound: Sequence[Bound]) -> None:
    """An index in names counts from 0 to the highest that occurs. Gaps show later, as missing tensors."""
    counts: dict[object, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for item in bound:
        last = {item.match.place.index: item.layers[-1]} if item.match.place and item.layers else {}
        for axis, number in {**item.indices, **last}.items():
            scope = counts[None if axis in spec.sizes else item.match.rule]
            scope[axis] = max(scope[axis], number + 1)
    for axis, count in counts[None].items():
        if axis not in spec.section("words"):
            sizes.learn(axis, count, "the checkpoint")
    for item in bound:
        item.fit.local.update(counts.get(item.match.rule, {}))
