"""Ranks the ways to pair the layers of both sides, by their names, their order and the modules that they lie in.

It walks through the twin's layers in the order in which they run, and keeps the likeliest beginnings (a beam search).
A checkpoint records no such order, but its modules are likely to run one at a time, in the order of their numbers, and
its repeated blocks are likely to be paired alike. There is one walk for each guess at how those numbers came about.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from converters.support.text import natural_order
from converters.twin import names
from converters.twin.fitting import Fits
from converters.twin.layers import NORM, Layer
from converters.twin.names import Path

# For each slot, the position of its layer.
Pairing = tuple[int, ...]

# What it costs to pair a layer out of its likely turn.
_LEAVING_A_MODULE, _SKIPPING_A_BLOCK, _SKIPPING_A_LAYER = 2.0, 2.0, 1.0
# A block's shortcut may be made first and run last, so that the numbers go on without it.
_SKIPPING_TO_COUNT_ON = 0.1
_UNLIKE_EARLIER_BLOCKS, _NORM_OF_ANOTHER_LAYER = 3.0, 0.7
_BLOCKS_END_APART = 0.5
_MOST_SKIPPED = 3
# What the less likely walks cost: just enough to lose a tie.
_WITHOUT_SHARED_NUMBERS, _AS_DEFINED = 0.05, 0.1
# Of the unused layers whose names differ only in numbers, this many are tried; more if their names fit best.
_FIRST_OF_A_KIND, _BEST_NAMED_OF_A_KIND = 3, 12
# The beam narrows as the twin grows, so that a walk takes about this many steps.
_MOST_BEGINNINGS, _FEWEST_BEGINNINGS, _STEPS = 256, 16, 8000


class Ranked(NamedTuple):
    cost: float
    pairing: Pairing


class _Situation(NamedTuple):
    """What is the same at one place of every block. The slot's role alone is not, if a block repeats a small module."""

    slot_role: Path
    previous_layer_role: Path


@dataclass(frozen=True)
class _Beginning:
    cost: float
    pairing: Pairing
    # A bit for each layer that is paired.
    used: int
    # The role of the layer that was last chosen in each situation.
    precedents: Mapping[_Situation, Path]


class _Walk(NamedTuple):
    """One guess at how the checkpoint's numbers came about."""

    cost: float
    # The positions of the slots, in the order in which the source made their layers.
    order: Sequence[int]
    # Whether layers of different kinds count along with each other, as Conv_2 and BatchNorm_2 do.
    shares_numbers: bool


class _Offer(NamedTuple):
    """One way to go on from a beginning. Offers compare by their fields, of which the middle two settle ties."""

    cost: float
    # The place of the beginning among the beginnings, and of the layer among the slot's candidates.
    rank: int
    order: int
    layer: int


def likeliest_pairings(fits: Fits) -> list[Ranked]:
    """The likeliest first. There is at least one."""
    tree = _Tree(fits.layers)
    ranked = [each for walk in _walks(fits.slots) for each in _ranked(fits, tree, walk)]
    costs: dict[Pairing, float] = {}
    for cost, pairing in sorted(ranked, key=lambda each: each.cost):
        costs.setdefault(pairing, cost)
    # Every beginning may have run into a slot for which nothing was left.
    fallback = tuple(layer for layer in fits.some_pairing if layer is not None)
    return [Ranked(cost, pairing) for pairing, cost in costs.items()] or [Ranked(0.0, fallback)]


def _walks(slots: Sequence[Layer]) -> Iterator[_Walk]:
    """The source numbered its layers as they ran, in step with each other or not, or else as they were defined."""
    as_run = list(range(len(slots)))
    yield _Walk(0.0, as_run, shares_numbers=True)
    yield _Walk(_WITHOUT_SHARED_NUMBERS, as_run, shares_numbers=False)
    as_defined = sorted(as_run, key=lambda position: slots[position].surroundings.defined_at)
    if as_defined != as_run:
        yield _Walk(_AS_DEFINED, as_defined, shares_numbers=True)


def _ranked(fits: Fits, tree: "_Tree", walk: _Walk) -> Iterator[Ranked]:
    """The pairings of one walk. Their costs count from the best of them, so that walks can be compared."""
    width = max(_FEWEST_BEGINNINGS, min(_MOST_BEGINNINGS, _STEPS // max(1, len(fits.slots))))
    beginnings = [_Beginning(0.0, (), 0, {})]
    block: Path = ()
    for position in walk.order:
        slot = fits.slots[position]
        step = _Step(tree, slot, fits.strains[position], walk.shares_numbers, starts_block=_block(slot) != block)
        block = _block(slot)
        offers = [offer for rank, beginning in enumerate(beginnings) for offer in step.offers(beginning, rank)]
        cheapest = heapq.nsmallest(width, offers)
        beginnings = [step.taken(beginnings[offer.rank], offer.layer, offer.cost) for offer in cheapest]
    for beginning in beginnings:
        pairing = tuple(layer for _, layer in sorted(zip(walk.order, beginning.pairing, strict=True)))
        yield Ranked(walk.cost + beginning.cost - beginnings[0].cost, pairing)


def _block(slot: Layer) -> Path:
    """The outermost numbered module around it, if any."""
    numbered = (depth for depth, level in enumerate(slot.path[:-1], 1) if level[-1].isdecimal())
    return slot.path[: next(numbered, 0)]


class _Tree:
    """The checkpoint's modules, each as the bits of the layers in it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.members: dict[Path, int] = defaultdict(int)
        for position, layer in enumerate(layers):
            for depth in range(1, len(layer.path) + 1):
                self.members[layer.path[:depth]] |= 1 << position
        siblings: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        for module in self.members:
            siblings[module[:-1], names.stem(module[-1])].append(module)
        # For each module, the layers in those like it that have lower numbers.
        self.earlier: dict[Path, int] = {}
        for modules in siblings.values():
            before = 0
            for module in sorted(modules, key=lambda module: names.numbers(module[-1])):
                self.earlier[module] = before
                before |= self.members[module]


class _Step:
    """The choice of a layer for one slot."""

    def __init__(
        self, tree: _Tree, slot: Layer, strains: Mapping[int, float], shares_numbers: bool, starts_block: bool
    ) -> None:
        self._tree, self._slot, self._strains = tree, slot, strains
        self._shares_numbers, self._starts_block = shares_numbers, starts_block
        layers = tree.layers
        self._candidates = sorted(strains, key=lambda position: natural_order(str(layers[position])))
        self._fitting = sum(1 << position for position in strains)
        self._likeness = {position: names.likeness(layers[position].path, slot.path) for position in strains}
        self._best = max(self._likeness.values(), default=0.0)
        self._best_in_role: dict[Path, float] = defaultdict(float)
        self._in_role: dict[Path, int] = defaultdict(int)
        for position, likeness in self._likeness.items():
            role = layers[position].role
            self._best_in_role[role] = max(self._best_in_role[role], likeness)
            self._in_role[role] |= 1 << position
        self._kinds = {position: tuple(map(names.stem, layers[position].path)) for position in strains}

    def offers(self, beginning: _Beginning, rank: int) -> Iterator[_Offer]:
        """The ways to go on: with the first few layers of each kind, the best named ones, and the neighbours."""
        previous = self._tree.layers[beginning.pairing[-1]] if beginning.pairing else None
        seen = Counter[Path]()
        for order, position in enumerate(self._candidates):
            if beginning.used >> position & 1:
                continue
            kind = self._kinds[position]
            seen[kind] += 1
            is_named = self._likeness[position] == self._best > 0 and seen[kind] <= _BEST_NAMED_OF_A_KIND
            is_near = previous is not None and _is_next_to(previous, self._tree.layers[position])
            if seen[kind] <= _FIRST_OF_A_KIND or is_named or is_near:
                yield _Offer(beginning.cost + self._cost(beginning, previous, position), rank, order, position)

    def taken(self, beginning: _Beginning, position: int, cost: float) -> _Beginning:
        precedents = {**beginning.precedents, self._situation(beginning): self._tree.layers[position].role}
        return _Beginning(cost, (*beginning.pairing, position), beginning.used | 1 << position, precedents)

    def _situation(self, beginning: _Beginning) -> _Situation:
        return _Situation(self._slot.role, self._tree.layers[beginning.pairing[-1]].role if beginning.pairing else ())

    def _cost(self, beginning: _Beginning, previous: Layer | None, position: int) -> float:
        layer, unused = self._tree.layers[position], ~beginning.used
        cost = self._cost_of_changing_modules(previous.path if previous else (), layer.path, unused)
        if self._starts_block and previous and previous.path[:-1] == layer.path[:-1] != ():
            cost += _BLOCKS_END_APART
        precedent = beginning.precedents.get(self._situation(beginning))
        if precedent == layer.role:
            # Whatever is odd about this pair was paid for in the first block.
            return cost + self._best_in_role[layer.role] - self._likeness[position]
        cost += self._strains[position] + self._best - self._likeness[position]
        if precedent is not None and self._in_role.get(precedent, 0) & unused:
            cost += _UNLIKE_EARLIER_BLOCKS
        counted_from = previous if self._shares_numbers else None
        if counted_from and _has_same_number(counted_from, layer):
            return cost
        skipped = (self._tree.earlier[layer.path] & self._fitting & unused).bit_count()
        counts_on = counted_from and _has_next_number(counted_from, layer)
        each_skipped = _SKIPPING_TO_COUNT_ON if counts_on else _SKIPPING_A_LAYER
        return cost + each_skipped * min(skipped, _MOST_SKIPPED) + _NORM_OF_ANOTHER_LAYER * (self._slot.kind == NORM)

    def _cost_of_changing_modules(self, before: Path, after: Path, unused: int) -> float:
        shared = 0
        while shared < min(len(before), len(after)) - 1 and before[shared] == after[shared]:
            shared += 1
        unfinished = sum(bool(self._tree.members[before[:depth]] & unused) for depth in range(shared + 1, len(before)))
        early = sum(bool(self._tree.earlier[after[:depth]] & unused) for depth in range(shared + 1, len(after)))
        return _LEAVING_A_MODULE * unfinished + _SKIPPING_A_BLOCK * early


def _has_same_number(previous: Layer, layer: Layer) -> bool:
    """As BatchNorm_2 has after Conv_2."""
    before, after = previous.path[-1], layer.path[-1]
    is_sibling = previous.path[:-1] == layer.path[:-1] and names.stem(before) != names.stem(after)
    return is_sibling and names.numbers(before) == names.numbers(after)


def _has_next_number(previous: Layer, layer: Layer) -> bool:
    before, after = names.numbers(previous.path[-1]), names.numbers(layer.path[-1])
    return previous.path[:-1] == layer.path[:-1] and after == (*before[:-1], before[-1] + 1)


def _is_next_to(previous: Layer, layer: Layer) -> bool:
    return _has_same_number(previous, layer) or (len(layer.path) > 1 and previous.path[:-1] == layer.path[:-1])
