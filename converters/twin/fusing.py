"""Finds the dense layers that are fused on one side only, as query, key and value often are."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from converters.twin import names
from converters.twin.conventions import conventions
from converters.twin.layers import BIAS, DENSE, KERNEL, MATRIX, WEIGHT, Layer, Share

_MOST_WIDTHS = 8


def splittings(layers: Sequence[Layer], surplus: Sequence[Layer], others: Sequence[Layer]) -> Iterator[list[Layer]]:
    """The layers of one side with some of them cut into parts, for each cut that could give the other side's leftovers.

    The layers that have the same role in every block are cut together. Those with telling names come first.
    """
    signatures = {layer.signature for layer in surplus}
    by_role: dict[object, list[Layer]] = defaultdict(list)
    for layer in layers:
        if layer.signature in signatures and _features(layer):
            by_role[layer.role, layer.signature].append(layer)
    wanted = {features for other in others for features in _features(other)}
    for group in sorted(by_role.values(), key=lambda group: not _is_named_as_fused(group[0])):
        for inputs, outputs in _features(group[0]):
            widths = sorted({width for their_inputs, width in wanted if their_inputs == inputs and width < outputs})
            for lengths in _partitions(outputs, widths[-_MOST_WIDTHS:]):
                yield [part for layer in layers for part in (_parts(layer, lengths) if layer in group else [layer])]


def _features(layer: Layer) -> list[tuple[int, int]]:
    """The numbers of inputs and outputs that a whole dense layer could have."""
    if layer.kind not in (DENSE, KERNEL, MATRIX) or layer.arrays[WEIGHT].share:
        return []
    weight = layer.arrays[WEIGHT]
    cuts = [(math.prod(weight.shape[:count]), math.prod(weight.shape[count:])) for count in range(1, len(weight.shape))]
    turned = [(second, first) for first, second in cuts]
    if layer.kind == DENSE:
        return turned
    return cuts if layer.kind == MATRIX or weight.leaf in conventions().inputs_first else turned + cuts


def _partitions(outputs: int, widths: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Three parts of which the last two are equal, as in QKV, or any two."""
    for first, other in itertools.product(reversed(widths), widths):
        if first >= other and first + 2 * other == outputs:
            yield first, other, other
    for first, second in itertools.product(widths, reversed(widths)):
        if first + second == outputs:
            yield first, second


def _is_named_as_fused(layer: Layer) -> bool:
    words = names.words(layer.path[-1])
    return layer.surroundings.is_builtin_attention or any(
        word in conventions().fused or word == "attn" for word in words
    )


def _part_names(layer: Layer, lengths: tuple[int, ...]) -> tuple[str, ...]:
    for word in names.words(layer.path[-1]):
        if len(parts := conventions().fused.get(word, ())) == len(lengths):
            return parts
    if len(lengths) == 2 and lengths[0] != lengths[1]:
        return "first", "second"
    return conventions().fused_by_count[len(lengths)]


def _parts(layer: Layer, lengths: tuple[int, ...]) -> Iterator[Layer]:
    parts = _part_names(layer, lengths)
    for position, part in enumerate(parts):
        share = Share(parts, lengths, position)
        arrays = {role: replace(layer.arrays[role], share=share) for role in (BIAS, WEIGHT) if role in layer.arrays}
        # The fused name's own telling words, as in gate_up, would otherwise speak for every part.
        level = "fused" if names.telling_words(layer.path[-1:]) else layer.path[-1]
        yield replace(layer, path=(*layer.path[:-1], level, part), arrays=arrays)
