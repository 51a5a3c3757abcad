"""Finds the twin's layers whose features may be a flattened image, where the order of the channels matters."""

from collections.abc import Sequence
from dataclasses import replace

from converters.twin.layers import CONVOLUTION, DENSE, MEAN, NORM, TRANSPOSED, WEIGHT, Layer

_MOST_CHANNEL_COUNTS = 3


def with_flattens(slots: Sequence[Layer]) -> list[Layer]:
    """`slots` are in the order in which they run, as far as that is known."""
    result = []
    for position, slot in enumerate(slots):
        before, after = list(reversed(slots[:position])), slots[position + 1 :]
        inputs: tuple[int, ...] = ()
        outputs: tuple[int, ...] = ()
        if slot.kind == DENSE:
            width, features = slot.arrays[WEIGHT].shape
            inputs = _channel_counts(features, before, after, is_input=True)
            outputs = _channel_counts(width, after, before, is_input=False)
        elif slot.kind == NORM:
            shape = slot.arrays[WEIGHT if WEIGHT in slot.arrays else MEAN].shape
            inputs = _of_a_norm(shape, before, after)
        result.append(
            replace(slot, surroundings=replace(slot.surroundings, input_channels=inputs, output_channels=outputs))
        )
    return result


def possibly_flattened(slots: Sequence[Layer]) -> list[Layer]:
    """The dense layers that may take a flattened image that shapes do not show, as when it is joined with a vector."""
    channels = {slot.arrays[WEIGHT].shape[0] for slot in slots if slot.kind == CONVOLUTION}
    inputs = {slot: slot.arrays[WEIGHT].shape[1] for slot in slots if slot.kind == DENSE}
    is_accounted_for = any(width in channels or slot.surroundings.input_channels for slot, width in inputs.items())
    if not channels or is_accounted_for:
        return []
    return [slot for slot, width in inputs.items() if width > 2 * min(channels)]


def _of_a_norm(shape: tuple[int, ...], before: Sequence[Layer], after: Sequence[Layer]) -> tuple[int, ...]:
    """A norm may stand between a flatten and its dense layer, on either side."""
    previous = next((layer for layer in before if layer.kind != NORM), None)
    if len(shape) != 1 or previous is None:
        return ()
    if previous.kind == DENSE:
        is_behind_it = previous.arrays[WEIGHT].shape[0] == shape[0]
        return _channel_counts(shape[0], after, (), is_input=False) if is_behind_it else ()
    following = next((layer for layer in after if layer.kind != NORM), None)
    is_before_dense = (
        following is not None and following.kind == DENSE and following.arrays[WEIGHT].shape[1] == shape[0]
    )
    return _channel_counts(shape[0], before, (), is_input=True) if is_before_dense else ()


def _channel_counts(
    features: int, neighbours: Sequence[Layer], others: Sequence[Layer], is_input: bool
) -> tuple[int, ...]:
    """The channels of the convolutions that could give or take these features, the nearest first.

    `neighbours` lead away from the layer on that side. `others` count too if it is not known that the layer ran.
    """
    counts: list[int] = []
    for layer in [*neighbours, *(other for other in others if not other.surroundings.is_used)]:
        if layer.kind == DENSE and layer.arrays[WEIGHT].shape[0 if is_input else 1] == features and not counts:
            return ()
        if layer.kind in (CONVOLUTION, TRANSPOSED):
            first, second, *_ = layer.arrays[WEIGHT].shape
            gives, takes = (first, second) if layer.kind == CONVOLUTION else (second, first)
            channels = gives if is_input else takes
            if channels == features and not counts and layer.surroundings.is_used:
                return ()  # The image was pooled to one pixel.
            if 1 < channels < features and features % channels == 0:
                counts.append(channels)
    return tuple(dict.fromkeys(counts))[:_MOST_CHANNEL_COUNTS]
