"""Works out which layers each array holds, from its name and its place in a stack."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from converters.mapping.language.spec import SLOT, Spec
from converters.mapping.language.stacks import AUTO, Place
from converters.mapping.resolve.candidates import Match
from converters.mapping.resolve.equations import Fit


class Row(NamedTuple):
    """One layer of an array."""

    layer: int
    # Where it lies along the place's `axis`, and along its `slot_axis`.
    position: int
    slot: int


class Layers(NamedTuple):
    """The layers that one array holds. An array outside any stack counts as layer 0."""

    # The first layer at each position along the place's `axis`, or the only one.
    starts: range = range(1)
    # How many layers follow each other along its `slot_axis`.
    slots: int = 1

    @property
    def total(self) -> int:
        return len(self.starts) * self.slots

    @property
    def end(self) -> int:
        """One more than the highest layer."""
        return self.starts[-1] + self.slots if self.total else 0

    def rows(self) -> Iterator[Row]:
        for position, start in enumerate(self.starts if self.slots else ()):
            for slot in range(self.slots):
                yield Row(start + slot, position, slot)


class Bound(NamedTuple):
    """An array with the rule that takes it."""

    match: Match
    fit: Fit
    # The number of each index in the array's name. The stack's own index is in `layers` instead.
    indices: Mapping[str, int]
    layers: Layers


class Numbering:
    """Numbers the layers of one checkpoint. It takes all the arrays to count a cycle, or what precedes a place."""

    def __init__(self, spec: Spec, matches: Sequence[Match], sizes: Mapping[str, int]) -> None:
        """`matches` has one for each array, and `sizes` those that are known so far."""
        self._spec, self._sizes = spec, sizes
        in_stacks = [(match.place, match) for match in matches if match.place]
        self._slots = Counter[Place]()
        for place, match in in_stacks:
            self._slots[place] = max(self._slots[place], self._slots_shown(place, match))
        self.cycles = self._named_cycles()
        # For each stack, how many layers come before the places that are marked `last`.
        self._earlier_layers = Counter[str]()
        for place, match in in_stacks:
            if not place.is_last:
                self._earlier_layers[place.index] = max(self._earlier_layers[place.index], self.layers(match).end)

    def _slots_shown(self, place: Place, match: Match) -> int:
        if place.slot_dim is not None:
            return match.weight.array.shape[place.slot_dim]
        return self._numbers(match).get(SLOT, -1) + 1

    def _named_cycles(self) -> dict[str, int]:
        """The length that the arrays show for each cycle that is one of the mapping's sizes."""
        lengths: dict[str, int] = {}
        for place, slots in self._slots.items():
            if slots and isinstance(place.cycle, str) and place.cycle != AUTO:
                keeps_last_apart = self._spec.stacks[place.index].keeps_last_slot_apart(place)
                length = slots + 1 if keeps_last_apart else slots
                lengths[place.cycle] = max(lengths.get(place.cycle, 0), length)
        return lengths

    def _cycle(self, place: Place) -> int:
        if place.cycle == AUTO:
            return self._slots[place] or 1
        if isinstance(place.cycle, str):
            return self.cycles.get(place.cycle) or self._sizes.get(place.cycle, 1)
        return place.cycle or 1

    def _numbers(self, match: Match) -> dict[str, int]:
        """The indices in an array's name. A word stands for its position."""
        words, numbers = self._spec.words, {}
        for axis, text in match.captures.fields.items():
            numbers[axis] = words[axis].index(text) if axis in words else int(text)
        return numbers

    def layers(self, match: Match) -> Layers:
        """Row r of an array is the layer (index + r) * cycle + slot."""
        place, shape = match.place, match.weight.array.shape
        if place is None:
            return Layers()
        numbers, cycle = self._numbers(match), self._cycle(place)
        first = numbers.get(place.index, 0) * cycle
        if place.holds_last_slot:
            first += cycle - 1
        elif place.cycle:
            first += numbers.get(SLOT, 0)
        if place.is_last:
            first += self._earlier_layers[place.index]
        rows = 1 if place.dim is None else shape[place.dim]
        slots = 1 if place.slot_dim is None else shape[place.slot_dim]
        return Layers(range(first, first + rows * cycle, cycle), slots)

    def bound(self, match: Match, fit: Fit) -> Bound:
        indices = self._numbers(match)
        if place := match.place:
            indices.pop(place.index, None)
            if place.cycle:
                indices.pop(SLOT, None)
        return Bound(match, fit, indices, self.layers(match))
