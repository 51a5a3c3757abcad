"""Which of the checkpoint's layers could fill which of the twin's, and whether all of them can be paired at once."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from converters.twin.choices import Choices
from converters.twin.layers import Layer, Misfit
from converters.twin.transforms import Transforms


@dataclass(frozen=True)
class Fits:
    layers: Sequence[Layer]
    slots: Sequence[Layer]
    # For each slot, the positions of the layers that could fill it, each with how far-fetched that is.
    strains: Sequence[dict[int, float]]
    # As many pairs as there can be at once: each slot's layer, or None.
    some_pairing: Sequence[int | None]

    @property
    def unfilled_slots(self) -> list[Layer]:
        return [slot for slot, layer in zip(self.slots, self.some_pairing, strict=True) if layer is None]

    @property
    def unused_layers(self) -> list[Layer]:
        used = set(self.some_pairing)
        return [layer for position, layer in enumerate(self.layers) if position not in used]

    @property
    def shortfall(self) -> int:
        """How many layers of either side find no partner. A buffer needs none."""
        return len(self.unused_layers) + sum(not slot.surroundings.is_buffer for slot in self.unfilled_slots)


class Fitter:
    """Remembers its verdicts, since most layers of a model are alike."""

    def __init__(self, transforms: Transforms) -> None:
        self.transforms = transforms
        self._strains: dict[tuple[object, object], float | None] = {}

    def strain(self, layer: Layer, slot: Layer) -> float | None:
        """None if the layer cannot fill the slot."""
        key = layer.signature, slot.signature
        if key not in self._strains:
            choices = Choices()
            try:
                self.transforms.pieces(layer, slot, choices)
                self._strains[key] = choices.strain
            except Misfit:
                self._strains[key] = None
        return self._strains[key]

    def fits(self, layers: Sequence[Layer], slots: Sequence[Layer]) -> Fits:
        alike: dict[object, list[int]] = defaultdict(list)
        for position, layer in enumerate(layers):
            alike[layer.signature].append(position)
        by_signature: dict[object, dict[int, float]] = {}
        for slot in slots:
            if slot.signature not in by_signature:
                verdicts = [(self.strain(layers[group[0]], slot), group) for group in alike.values()]
                fitting = sorted((strain, group) for strain, group in verdicts if strain is not None)
                by_signature[slot.signature] = {position: strain for strain, group in fitting for position in group}
        strains = [by_signature[slot.signature] for slot in slots]
        return Fits(layers, slots, strains, _largest_pairing(strains, slots))


def _largest_pairing(strains: Sequence[dict[int, float]], slots: Sequence[Layer]) -> list[int | None]:
    """Gives each slot a layer in turn, moving earlier ones on to other layers where that makes room."""
    layer_of: list[int | None] = [None] * len(slots)
    slot_of: dict[int, int] = {}
    for start in sorted(range(len(slots)), key=lambda position: slots[position].surroundings.is_buffer):
        reached_from: dict[int, int] = {}
        waiting, free = deque([start]), None
        while waiting and free is None:
            slot = waiting.popleft()
            for layer in strains[slot]:
                if layer in reached_from:
                    continue
                reached_from[layer] = slot
                if layer not in slot_of:
                    free = layer
                    break
                waiting.append(slot_of[layer])
        while free is not None:
            slot = reached_from[free]
            slot_of[free] = slot
            free, layer_of[slot] = layer_of[slot], free
    return layer_of
