"""Brings the layers of both sides to a common grain, so that they can be paired one to one."""

from collections.abc import Iterator, Sequence

from converters.errors import MappingError
from converters.support.text import fold, some
from converters.twin import fusing, names, stacks
from converters.twin.conventions import conventions
from converters.twin.fitting import Fits, Fitter
from converters.twin.layers import Layer, Values

_MOST_LISTED = 12


def align(layers: Sequence[Layer], slots: Sequence[Layer], fitter: Fitter) -> Fits:
    """Unstacks, cuts and dissolves layers until each has a partner. Buffers without one leave the slots."""
    as_grouped = fits = _improved(fitter.fits(layers, slots), fitter)
    if fits.shortfall:
        fits = _improved(_dissolved(fits, fitter), fitter)
    if fits.shortfall:
        raise _leftovers(fits if _arrays_left(fits) < _arrays_left(as_grouped) else as_grouped)
    return _without_spare_buffers(fits, fitter)


def _improved(fits: Fits, fitter: Fitter) -> Fits:
    """Takes one change after another, for as long as they leave fewer layers without a partner."""
    while fits.shortfall:
        better = next(_improvements(fits, fitter), None)
        if better is None:
            break
        fits = better
    return fits


def _improvements(fits: Fits, fitter: Fitter) -> Iterator[Fits]:
    only_cut = _cut_where_it_helps(fits, fitter)
    for layers in stacks.unstackings(fits.layers, _layers_in_surplus(fits)):
        # A stack's layers may find their partners only once fused ones are cut too.
        trial = _cut_where_it_helps(fitter.fits(layers, fits.slots), fitter)
        if trial.shortfall < only_cut.shortfall:
            yield trial
    if only_cut is not fits:
        yield only_cut


def _cut_where_it_helps(fits: Fits, fitter: Fitter) -> Fits:
    while fits.shortfall:
        # A cut must place more layers than it makes, or it has only found an accident of sizes.
        better = next((trial for trial in _cuts(fits, fitter) if trial.shortfall < fits.shortfall - 1), None)
        if better is None:
            break
        fits = better
    return fits


def _cuts(fits: Fits, fitter: Fitter) -> Iterator[Fits]:
    spare_layers, spare_slots = _layers_in_surplus(fits), _slots_in_surplus(fits)
    for slots in fusing.splittings(fits.slots, spare_slots, spare_layers):
        yield fitter.fits(fits.layers, slots)
    for layers in fusing.splittings(fits.layers, spare_layers, spare_slots):
        yield fitter.fits(layers, fits.slots)


def _layers_in_surplus(fits: Fits) -> list[Layer]:
    """The layers without a partner, and those that could be left without one in their place."""
    surplus = {layer.signature for layer in fits.unused_layers}
    displaced = set()
    for strains, partner in zip(fits.strains, fits.some_pairing, strict=True):
        if partner is not None and any(fits.layers[position].signature in surplus for position in strains):
            displaced.add(fits.layers[partner].signature)
    return [layer for layer in fits.layers if layer.signature in surplus | displaced]


def _slots_in_surplus(fits: Fits) -> list[Layer]:
    surplus = {slot.signature for slot in fits.unfilled_slots}
    return [slot for slot in fits.slots if slot.signature in surplus]


def _dissolved(fits: Fits, fitter: Fitter) -> Fits:
    """Takes apart the layers that have no partner, as when one side writes a dense layer with plain parameters."""
    spare_layers, spare_slots = {layer.signature for layer in fits.unused_layers}, set(_slots_in_surplus(fits))
    layers = [
        part for layer in fits.layers for part in (layer.dissolved() if layer.signature in spare_layers else [layer])
    ]
    slots = [part for slot in fits.slots for part in (slot.dissolved() if slot in spare_slots else [slot])]
    return fitter.fits(layers, slots)


def _without_spare_buffers(fits: Fits, fitter: Fitter) -> Fits:
    """Where the checkpoint has fewer arrays than the twin has buffers of one shape, names decide which are filled."""

    def likeness(position: int) -> float:
        path = fits.slots[position].path
        return max((names.likeness(fits.layers[layer].path, path) for layer in fits.strains[position]), default=0)

    buffers = [position for position, slot in enumerate(fits.slots) if slot.surroundings.is_buffer]
    others = [position for position, slot in enumerate(fits.slots) if not slot.surroundings.is_buffer]
    by_preference = [fits.slots[position] for position in others + sorted(buffers, key=likeness, reverse=True)]
    spare = set(fitter.fits(fits.layers, by_preference).unfilled_slots)
    return fitter.fits(fits.layers, [slot for slot in fits.slots if slot not in spare])


def _arrays_left(fits: Fits) -> int:
    return sum(len(layer.arrays) for layer in (*fits.unused_layers, *fits.unfilled_slots))


def _leftovers(fits: Fits) -> MappingError:
    unfilled = [slot for slot in fits.unfilled_slots if not slot.surroundings.is_buffer]
    problems = [
        *(f"the twin has no place for {text}" for text in _described(fits.unused_layers, fits.layers)),
        *(f"the checkpoint has nothing for {text}" for text in _described(unfilled, fits.slots)),
    ]
    left = [values.name for layer in fits.unused_layers for values in layer.arrays.values()]
    causes = [text for text, globs in conventions().explanations.items() if globs.match(*left)]
    advice = causes or ["Make the twin the same model, or leave out with --ignore what inference does not need."]
    return MappingError(f"The checkpoint and the twin are not the same model. {' '.join(advice)}", problems)


def _described(layers: Sequence[Layer], all_layers: Sequence[Layer]) -> list[str]:
    """The arrays with their shapes. Which of several alike layers is left over is arbitrary, so that is said."""
    lines = []
    arrays: dict[Values, Layer] = {values: layer for layer in layers for values in layer.arrays.values()}
    for label, group in fold(arrays, lambda values: values.name, lambda values: values.shape):
        signature = arrays[group[0]].signature
        alike = [str(layer) for layer in all_layers if layer.signature == signature and layer not in layers]
        remark = f" (or for one of {some(alike, 4)}, which are alike)" if alike else ""
        if group[0].rows:
            stack = {each.rows for layer in all_layers for each in layer.arrays.values() if each.name == group[0].name}
            remark = f" in {len({each.rows for each in group})} of the {len(stack)} layers that are stacked there"
        lines.append(f"{label} {list(group[0].shape)}{remark}")
    if len(lines) > _MOST_LISTED:
        return [*lines[:_MOST_LISTED], f"{len(lines) - _MOST_LISTED} more"]
    return lines
