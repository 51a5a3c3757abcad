"""Which choices names and shapes leave open. Without an example there must be none."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from converters.support.text import some, some_names
from converters.twin import names
from converters.twin.choices import COMMON, Choices
from converters.twin.fitting import Fits
from converters.twin.layers import Layer
from converters.twin.pairing import Pairing


class _Pair(NamedTuple):
    layer: names.Path
    slot: names.Path


def open_pairs(fits: Fits, pairing: Pairing, matters: Callable[[Layer], bool] = lambda _: True) -> list[str]:
    """A line for each group of the twin's layers that could as well have one another's arrays."""
    layer_paths = names.with_ranges([layer.path for layer in fits.layers])
    slot_paths = names.with_ranges([slot.path for slot in fits.slots])
    pairs = [_Pair(layer_paths[layer], slot) for layer, slot in zip(pairing, slot_paths, strict=True)]
    considered = [position for position, slot in enumerate(fits.slots) if matters(slot)]
    group_of: dict[int, frozenset[int]] = {}
    for first, second in itertools.combinations(considered, 2):
        can_swap = pairing[second] in fits.strains[first] and pairing[first] in fits.strains[second]
        if can_swap and second not in group_of.get(first, ()) and not _names_decide(pairs[first], pairs[second]):
            group = frozenset({first, second, *group_of.get(first, ()), *group_of.get(second, ())})
            group_of |= dict.fromkeys(group, group)
    lines = []
    for positions in dict.fromkeys(group_of.values()):
        layers = some_names((str(fits.layers[pairing[position]]) for position in sorted(positions)), 4)
        slots = some_names((str(fits.slots[position]) for position in sorted(positions)), 4)
        lines.append(f"which of {layers} is which of the twin's {slots}")
    return lines


def _names_decide(first: _Pair, second: _Pair) -> bool:
    """Whether swapping two layers would lose some firm agreement of names, and gain none."""
    gains = losses = False
    for own, other in ((first, second), (second, first)):
        now = names.agreement(own.layer, own.slot)
        swapped = names.agreement(other.layer, own.slot)
        gains |= bool(swapped - now)
        losses |= bool(now - swapped)
    return losses and not gains


def open_questions(choices: Choices) -> Iterator[str]:
    """A line for each kind of question that has several common answers."""
    answers_by_topic: dict[str, dict[str, None]] = defaultdict(dict)
    for question, costs in choices.asked.items():
        common = [label for label, cost in costs.items() if cost <= COMMON]
        if len(common) > 1:
            answers_by_topic[question.topic] |= dict.fromkeys(common)
    for topic, answers in answers_by_topic.items():
        yield f"{topic}: {some(list(answers), 4, '; ')}"
