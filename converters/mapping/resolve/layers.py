"""Works out which layers each array holds, from its name and its place in a stack."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from converters.mapping.language.spec import SLOT, Place, Spec
from converters.mapping.resolve.candidates import Match
from converters.mapping.resolve.equations import Fit


class Bound(NamedTuple):
    """An array with the rule that takes it."""

    match: Match
    fit: Fit
    # The number of each index in the array's name. The stack's own index is in `layers` instead.
    indices: Mapping[str, int]
    # The layer in each row of a stacked array, or the only one. Outside a stack it is range(1).
    layers: range


def number_layers(spec: Spec, chosen: Sequence[tuple[Fit, Match]]) -> list[Bound]:
    only_layer = range(1)
    unplaced = [Bound(match, fit, _numbers(spec, match), only_layer) for fit, match in chosen]
    slots = _count_slots(unplaced)
    if not slots:
        return unplaced  # No array is in a stack.
    placed = [_placed(array, array.match.place, slots) if array.match.place else array for array in unplaced]
    return _with_last_places_behind(placed)


def _numbers(spec: Spec, match: Match) -> dict[str, int]:
    """The indices in an array's name. A word stands for its position."""
    numbers = {}
    for axis, text in match.captures.fields.items():
        numbers[axis] = spec.words[axis].index(text) if axis in spec.words else int(text)
    return numbers


def _count_slots(arrays: Sequence[Bound]) -> Counter[Place]:
    """The length of the cycle that the names in each place show."""
    slots = Counter[Place]()
    for array in arrays:
        if place := array.match.place:
            slots[place] = max(slots[place], array.indices.get(SLOT, 0) + 1)
    return slots


def _placed(array: Bound, place: Place, slots: Counter[Place]) -> Bound:
    """Turns the stack's index and the slot into layers: row r of an array is the layer (index + r) * cycle + slot."""
    indices = dict(array.indices)
    cycle = slots[place] if place.cycle == "auto" else place.cycle or 1
    slot = indices.pop(SLOT) if place.cycle else 0
    first = indices.pop(place.index, 0) * cycle + slot
    rows = 1 if place.dim is None else array.match.weight.array.shape[place.dim]
    return Bound(array.match, array.fit, indices, range(first, first + rows * cycle, cycle))


def _with_last_places_behind(arrays: list[Bound]) -> list[Bound]:
    """The layers of a place marked `last` follow those of all the stack's other places."""
    earlier_layers = Counter[str]()
    for array in arrays:
        place = array.match.place
        if place and not place.is_last and array.layers:
            earlier_layers[place.index] = max(earlier_layers[place.index], array.layers[-1] + 1)
    result = []
    for array in arrays:
        place, layers = array.match.place, array.layers
        if place and place.is_last:
            shift = earlier_layers[place.index]
            array = array._replace(layers=range(layers.start + shift, layers.stop + shift, layers.step))
        result.append(array)
    return result
