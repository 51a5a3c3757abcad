"""Shares a rule's layers out among the places that a mapping marks for hf2orbax."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.errors import MappingError
from converters.mapping.language.spec import SLOT, Rule, RuleSource, Spec
from converters.mapping.language.stacks import Place
from converters.mapping.resolve.layer_kinds import LayerKinds
from converters.mapping.resolve.layers import Layers


class Holder(NamedTuple):
    """An array, as far as its place decides it."""

    source: RuleSource
    # The stack's index and the slot, for its name.
    indices: Mapping[str, int]
    layers: Layers

    @property
    def layer_numbers(self) -> set[int]:
        return {row.layer for row in self.layers.rows()}

    def shape(self, layer_shape: Shape) -> Shape:
        """One layer's shape, with the dimensions that stack the layers."""
        place, shape = self.source.place, list(layer_shape)
        if place:
            for dim in place.layer_dims:
                shape.insert(dim, self.layers.slots if dim == place.slot_dim else len(self.layers.starts))
        return tuple(shape)


class Placer:
    """The inverse of `Numbering`."""

    def __init__(self, spec: Spec, sizes: Mapping[str, int], kinds: LayerKinds) -> None:
        self._spec, self._sizes, self._kinds = spec, sizes, kinds

    def holders(self, rule: Rule, layers: set[int]) -> Iterator[Holder]:
        """The arrays for these layers of a rule. The first place that can hold a layer gets it."""
        unplaced = set(layers)
        for source in rule.sources:
            if source.place is None:
                yield Holder(source, {}, Layers())
                return
            if not source.place.is_reversed_into:
                continue
            for holder in self._offered(source.place, source):
                if holder.layer_numbers <= unplaced:
                    unplaced -= holder.layer_numbers
                    yield holder
        if unplaced:
            raise MappingError(
                f"{rule.where}: this rule cannot be reversed, since no place with `reverse: true` can hold "
                f"its layer {min(unplaced)}. If the layers are scanned in cycles, they must make whole cycles."
            )

    def _offered(self, place: Place, source: RuleSource) -> Iterator[Holder]:
        for indices, layers in self._arrays_of(place):
            yield Holder(source, indices, layers)

    def _arrays_of(self, place: Place) -> Iterator[tuple[dict[str, int], Layers]]:
        """Each array that a place could have, with only layers of its kind: its indices, and its layers."""
        cycle = self._cycle(place)
        starts = self._cycle_starts(place, cycle)
        if place.slot_dim is not None:
            keeps_last_apart = self._spec.stacks[place.index].keeps_last_slot_apart(place)
            first_slots, slots_each = [0], cycle - 1 if keeps_last_apart else cycle
        elif place.holds_last_slot:
            first_slots, slots_each = [cycle - 1], 1
        else:
            first_slots, slots_each = list(range(cycle)), 1
        # A stacked array has all the cycles. Otherwise each has its own.
        runs = [starts] if place.dim is not None else [range(start, start + 1) for start in starts]
        for (number, run), slot in itertools.product(enumerate(runs), first_slots):
            layers = Layers(range(run.start + slot, run.stop + slot, run.step), slots_each)
            if layers.total and all(self._is_allowed(place, row.layer) for row in layers.rows()):
                yield {place.index: number, SLOT: slot}, layers

    def _cycle(self, place: Place) -> int:
        if isinstance(place.cycle, str):
            return self._sizes.get(place.cycle, 1)
        return place.cycle or 1

    def _cycle_starts(self, place: Place, cycle: int) -> range:
        """The first layer of each whole cycle. A plain stack ends where its kind of layer does."""
        first = self._layers_before_last_places(place.index) if place.is_last else 0
        end = self._sizes[place.index]
        if place.dim is not None and place.cycle is None:
            end = next((layer for layer in range(first, end) if not self._is_allowed(place, layer)), end)
        whole_cycles = (end - first) // cycle
        return range(first, first + whole_cycles * cycle, cycle)

    def _layers_before_last_places(self, index: str) -> int:
        places = [place for place in self._spec.stacks[index].places if place.is_reversed_into and not place.is_last]
        return max((layers.end for place in places for _, layers in self._arrays_of(place)), default=0)

    def _is_allowed(self, place: Place, layer: int) -> bool:
        return self._kinds.includes(place.kind, {place.index: layer})
