"""Finds the pairs of factors among a checkpoint's weights, and the weight that each pair belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from converters.derive.lora.conventions import Library, conventions
from converters.weights.selection import Selection, Weight
from converters.weights.subtrees import without_box


@dataclass(frozen=True, eq=False)
class Pair:
    library: Library
    a: Weight
    b: Weight
    # The names that its weight may have, the usual one first.
    weight_names: tuple[str, ...]

    @property
    def rank(self) -> int:
        return self.a.array.shape[-1]


class Sorted(NamedTuple):
    pairs: list[Pair]
    # Half of a pair, or named like factors of a library that is not known.
    strays: list[Weight]
    others: list[Weight]


class _Factor(NamedTuple):
    library: Library
    side: str
    weight_names: tuple[str, ...]
    stem: str


def sort(weights: Sequence[Weight]) -> Sorted:
    """Tells the factors from the other weights, by their names."""
    halves: dict[tuple[Library, tuple[str, ...]], list[tuple[str, Weight]]] = defaultdict(list)
    result = Sorted([], [], [])
    for weight in weights:
        if factor := _as_factor(weight):
            halves[factor.library, factor.weight_names].append((factor.side, weight))
        elif _may_be_factor(weight) and conventions().unknown.fullmatch(dotted(weight)):
            result.strays.append(weight)
        else:
            result.others.append(weight)
    for (library, weight_names), found in halves.items():
        by_side = dict(found)
        if len(by_side) == len(found) == 2 and all(map(_has_a_rank, by_side.values())):
            result.pairs.append(Pair(library, by_side["a"], by_side["b"], weight_names))
        else:
            result.strays.extend(weight for _, weight in found)
    return result


def _has_a_rank(factor: Weight) -> bool:
    """A scalar or an empty array is no factor, whatever its name."""
    return min(factor.array.shape, default=0) > 0


def dotted(weight: Weight) -> str:
    """Flat checkpoints have slashes where nested ones have levels."""
    return weight.name.replace("/", ".")


def _may_be_factor(weight: Weight) -> bool:
    """A quick test that spares most checkpoints the conventions."""
    return "lora" in weight.name.lower()


def _as_factor(weight: Weight) -> _Factor | None:
    if not _may_be_factor(weight):
        return None
    # Factors from NNX still end in `.value` if the weights beside them do not.
    unboxed = ".".join(without_box(tuple(dotted(weight).split("."))))
    for library in conventions().libraries:
        if found := library.factor.fullmatch(unboxed):
            names = tuple(name.format_map(found.groupdict()) for name in library.weights)
            return _Factor(library, found["side"], names, found["stem"])
    return None


def without_wrappers(selection: Selection, factors: Iterable[Weight]) -> Selection:
    """Gives the weights of each module that an adapter has wrapped their usual names back."""
    wrapped = set()
    for factor in filter(None, map(_as_factor, factors)):
        if factor.library.wrapper:
            wrapped.add((factor.stem, factor.library.wrapper))
    if not wrapped:
        return selection
    return replace(selection, weights=[_unwrapped(weight, wrapped) for weight in selection.weights])


def _unwrapped(weight: Weight, wrapped: set[tuple[str, str]]) -> Weight:
    for level in re.finditer(r"([^.]+)\.", weight.name):
        stem = weight.name[: level.start()]
        if (stem, level[1]) in wrapped:
            return weight._replace(name=stem + weight.name[level.end() :], former_name=weight.name)
    return weight


def weights_of(pairs: Sequence[Pair], weights: Sequence[Weight]) -> dict[Pair, Weight]:
    """The weight of each pair that has one among these. All of them may lie below a prefix, such as `transformer`."""
    by_name = {dotted(weight): weight for weight in weights}
    prefix = _common_prefix(by_name) if not _below("", pairs, by_name) else ""
    return _below(prefix, pairs, by_name)


def _common_prefix(names: Iterable[str]) -> str:
    """The levels that all the names begin with."""
    levels = zip(*(name.split(".")[:-1] for name in names), strict=False)
    prefix = ""
    for keys in levels:
        if len(set(keys)) > 1:
            break
        prefix += keys[0] + "."
    return prefix


def _below(prefix: str, pairs: Sequence[Pair], by_name: Mapping[str, Weight]) -> dict[Pair, Weight]:
    found = {}
    for pair in pairs:
        if names := [prefix + name for name in pair.weight_names if prefix + name in by_name]:
            found[pair] = by_name[names[0]]
    return found
