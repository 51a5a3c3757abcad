"""The orders that a layer's inputs and outputs can have on the two sides: fused, flattened, or paired for RoPE."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from converters.twin import names
from converters.twin.choices import COMMON, RARE, Option
from converters.twin.layers import QKV, WEIGHT, Layer, Misfit, Share
from converters.twin.pieces import Axes, Parts, View

_MOST_GUESSED_HEADS = 16


@dataclass(frozen=True)
class Shuffle:
    """Reads some features as axes of these sizes, and a last one for the rest, and puts them in another order."""

    sizes: tuple[tuple[str, int], ...] = ()
    order: tuple[int, ...] = (0,)

    def apply(self, view: View, axes: Axes) -> Axes:
        runs = []
        for name, size in self.sizes:
            run, axes = view.take(axes, size, name)
            runs.append(run)
        runs.append(axes)
        return [axis for position in self.order for axis in runs[position]]


UNCHANGED = Option("unchanged", Shuffle())


def flatten_orders(features: int, channel_counts: tuple[int, ...]) -> list[Option[Shuffle]]:
    """JAX and TensorFlow flatten an image with its channels last, and a twin often with them first."""
    options = []
    for rank, channels in enumerate(channel_counts):
        shuffle = Shuffle((("pixels", features // channels),), (1, 0))
        options.append(Option(f"{channels} channels first", shuffle, 0.0 if rank == 0 else COMMON))
    return [*options, Option("channels last", Shuffle(), COMMON / 2 if options else 0.0)]


def output_orders(layer: Layer, slot: Layer, outputs: int) -> Iterator[Option[Shuffle]]:
    """For a layer that is the same one on both sides, or fused on both."""
    yield UNCHANGED
    words = {word for side in (layer, slot) for word in names.words(side.path[-1])}
    is_qkv = "qkv" in words or slot.surroundings.is_builtin_attention or _is_three_times_as_wide(slot)
    if is_qkv and outputs % len(QKV) == 0:
        for heads, cost in _head_counts(layer, slot, outputs // len(QKV)):
            by_head = Shuffle((("heads", heads), ("qkv", len(QKV))), (1, 0, 2))
            yield Option(f"q, k and v of each of {heads} heads together in the checkpoint", by_head, cost)
            if not slot.surroundings.is_builtin_attention:
                by_part = Shuffle((("qkv", len(QKV)), ("heads", heads)), (1, 0, 2))
                yield Option(f"q, k and v of each of {heads} heads together in the twin", by_part, cost)
    elif words & {"q", "k"}:
        for heads in slot.surroundings.heads:
            if outputs % (2 * heads) == 0:
                pairs = Shuffle((("heads", heads), ("pair", outputs // heads // 2)), (0, 2, 1))
                yield Option("RoPE on neighbouring pairs in the checkpoint", pairs, RARE)


def _is_three_times_as_wide(slot: Layer) -> bool:
    shape = slot.arrays[WEIGHT].shape
    return len(shape) == 2 and max(shape) == len(QKV) * min(shape)


def _head_counts(layer: Layer, slot: Layer, length: int) -> list[tuple[int, float]]:
    """The numbers of heads into which a part may be divided, each with its cost."""
    stored = layer.arrays[WEIGHT].shape
    known = [*slot.surroundings.heads, *(stored[1:-1] if len(stored) > 2 else ())]
    counts = [(heads, COMMON / 2) for heads in dict.fromkeys(known) if heads > 1 and length % heads == 0]
    guessed = [(heads, COMMON) for heads in range(2, _MOST_GUESSED_HEADS + 1) if length % heads == 0]
    return counts or guessed


@dataclass(frozen=True)
class Grouping:
    """How the parts of a fused layer lie: one after another, or in turn within each of several groups of heads."""

    share: Share
    groups: int
    # The checkpoint's layer is the fused one, rather than the twin's.
    side: Literal["checkpoint", "twin"]

    def apply(self, view: View, axes: Axes) -> tuple[Axes, Parts]:
        """The axes of the outputs, and the one among them along which the parts lie."""
        groups, rest = view.take(axes, self.groups, "heads")
        if not rest:
            raise Misfit
        # Of several axes the first that is longer than 1 counts the parts.
        position = next((position for position, axis in enumerate(rest) if view.sizes[axis] > 1), 0)
        unit = self.groups * view.size(rest[position + 1 :])
        if any(length % unit for length in self.share.lengths):
            raise Misfit
        lengths = tuple(length // unit for length in self.share.lengths)
        return groups + rest, Parts(rest[position], self.share.parts, lengths, self.share.position)


def groupings(layer: Layer, slot: Layer, stored_outputs: tuple[int, ...]) -> Iterator[Option[Grouping]]:
    """For a layer that is fused on one side only. `stored_outputs` are the sizes of the kernel's output axes."""
    in_checkpoint, in_twin = layer.arrays[WEIGHT].share, slot.arrays[WEIGHT].share
    share = in_checkpoint or in_twin
    if share is None or (in_checkpoint and in_twin):
        raise Misfit
    counts = [(1, 0.0)]
    if not (in_twin and slot.surroundings.is_builtin_attention):
        counts += _head_counts(layer, slot, math.gcd(*share.lengths))
    for groups, cost in counts:
        grouping = Grouping(share, groups, "checkpoint" if in_checkpoint else "twin")
        try:
            view = View(stored_outputs)
            grouping.apply(view, view.axes)
        except Misfit:
            continue
        label = "one part after another" if groups == 1 else f"the parts of each of {groups} heads together"
        yield Option(label, grouping, cost)
