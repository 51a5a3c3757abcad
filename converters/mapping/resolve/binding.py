"""Settles on one rule for each array, with the layers that it holds and the sizes of its axes."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from converters.core.meshes import mesh_axes
from converters.mapping.language.spec import Rule, Spec
from converters.mapping.resolve import partial
from converters.mapping.resolve.alternatives import Alternatives
from converters.mapping.resolve.candidates import Match
from converters.mapping.resolve.layers import Bound, Numbering
from converters.mapping.resolve.matching import Matching
from converters.mapping.resolve.sizes import DEFAULT, Sizes


@dataclass
class Binding:
    bound: list[Bound]
    sizes: Sizes
    numbering: Numbering
    problems: list[str]
    notices: list[str]


def bind(matching: Matching, config: Mapping[str, Any]) -> Binding:
    """Shapes speak before the config, so that a contradiction is laid at the config's door."""
    spec, sizes = matching.spec, Sizes(matching.spec)
    _assume_one_shard(matching, sizes, config)
    alternatives = Alternatives(matching.choices, sizes)
    alternatives.narrow(is_final=False)
    sizes.learn_from_config(config)
    alternatives.narrow(is_final=True)

    chosen = alternatives.chosen()
    fits = dict.fromkeys(fit for fit, _ in chosen)
    open_questions = [*alternatives.ambiguities(), *sizes.undecided(fits)]
    numbering = Numbering(spec, [match for _, match in chosen], sizes.shared)
    for axis, length in numbering.cycles.items():
        sizes.learn(axis, length, "the checkpoint")
    bound = [numbering.bound(match, fit) for fit, match in chosen]
    _count_indices(spec, sizes, bound, matching.is_partial)
    return Binding(bound, sizes, numbering, sizes.problems + open_questions, sizes.notices)


def _assume_one_shard(matching: Matching, sizes: Sizes, config: Mapping[str, Any]) -> None:
    """An array that was fused on each device separately has one group of parts per device, which no shape shows."""
    for match, *_ in matching.choices:
        axis = match.rule.shards
        if axis is None:
            continue
        key = matching.spec.label(axis)
        if config.get(key) is not None:
            continue
        sizes.learn(axis, 1, DEFAULT)
        fused = f"{match.weight.stored_name} is fused per device"
        if (shards := _saved_shards(match, axis)) > 1:
            sizes.problems.append(
                f"{key} is missing: {fused} and was saved in {shards} shards. Set it as training had it"
            )
        else:
            sizes.notices.append(
                f"{fused}, and is taken to be whole. If training sharded its heads N ways: --set {key}=N."
            )
        return


def _saved_shards(match: Match, axis: str) -> int:
    """Into how many parts the saved sharding cuts the dimension that holds an axis."""
    assert match.rule.axes
    dim = match.stored_dim(match.rule.axes.source.dim_of(axis))
    sharding = match.weight.array.sharding or {}
    mesh = sharding.get("mesh", {})
    return math.prod(mesh.get(name, 1) for name in mesh_axes(sharding).get(dim, ()))


def _count_indices(spec: Spec, sizes: Sizes, bound: Sequence[Bound], is_partial: bool) -> None:
    """An index in names counts from 0 to the highest that occurs. Gaps show later, as missing tensors."""
    shared = Counter[str]()
    by_rule: dict[Rule, Counter[str]] = defaultdict(Counter)
    for array in bound:
        for axis, number in _highest_indices(array).items():
            counts = shared if axis in spec.sizes else by_rule[array.match.rule]
            counts[axis] = max(counts[axis], number + 1)
    for axis, count in shared.items():
        if axis in spec.words:
            continue
        if is_partial:
            partial.check_count(spec, sizes, axis, count, bound)
        else:
            sizes.learn(axis, count, "the checkpoint")
    for fit in {array.fit for array in bound}:
        fit.local.update({**by_rule[fit.rule], **fit.rule.sizes})


def _highest_indices(array: Bound) -> Mapping[str, int]:
    place = array.match.place
    if place and array.layers.total:
        return {**array.indices, place.index: array.layers.end - 1}
    return array.indices
