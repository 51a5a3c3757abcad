"""A candidate is a pairing with its answers to the open questions. This says which are next to one."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from converters.support.text import some_names
from converters.twin.choices import Choices, Question
from converters.twin.fitting import Fits
from converters.twin.layers import NORM
from converters.twin.pairing import Pairing

_SWAP_IN_EVERY_BLOCK, _SWAP_IN_ONE, _FURTHER_APART, _ONE_OF_SEVERAL = 1.0, 2.0, 0.5, 0.5
_NEAREST = 3


@dataclass(frozen=True)
class Candidate:
    pairing: Pairing
    # Only those that are not the likeliest.
    answers: frozenset[tuple[Question, str]] = frozenset()

    def answering(self, questions: Sequence[Question], label: str) -> "Candidate":
        return Candidate(self.pairing, frozenset((dict(self.answers) | dict.fromkeys(questions, label)).items()))

    def swapping(self, pairs: Sequence[tuple[int, int]]) -> "Candidate":
        pairing = list(self.pairing)
        for first, second in pairs:
            pairing[first], pairing[second] = pairing[second], pairing[first]
        return Candidate(tuple(pairing), self.answers)


class Change(NamedTuple):
    # How unlikely it is.
    cost: float
    candidate: Candidate


def other_answers(candidate: Candidate, choices: Choices) -> Iterator[Change]:
    """Another answer to all the questions on one topic, or to one of them."""
    given = dict(candidate.answers)
    by_answer: dict[tuple[str, str], list[tuple[Question, float]]] = defaultdict(list)
    for question, costs in choices.asked.items():
        current = given.get(question) or min(costs, key=costs.__getitem__)
        for label, cost in costs.items():
            if label != current:
                by_answer[question.topic, label].append((question, cost))
    for (_, label), questions in by_answer.items():
        yield Change(questions[0][1], candidate.answering([question for question, _ in questions], label))
        for question, cost in questions if questions[1:] else ():
            yield Change(cost + _ONE_OF_SEVERAL, candidate.answering([question], label))


def swaps(candidate: Candidate, fits: Fits) -> Iterator[Change]:
    """Two layers exchanged: in every block alike, or in one place."""

    def can_swap(first: int, second: int) -> bool:
        return candidate.pairing[second] in fits.strains[first] and candidate.pairing[first] in fits.strains[second]

    def is_followed_by_a_norm(position: int) -> bool:
        return [slot.kind == NORM for slot in fits.slots[position : position + 2]] == [False, True]

    by_role: dict[object, list[int]] = defaultdict(list)
    for position, slot in enumerate(fits.slots):
        by_role[slot.role].append(position)
    repeated = [positions for positions in by_role.values() if positions[1:]]
    for firsts, seconds in itertools.combinations(repeated, 2):
        pairs = [pair for pair in _in_the_same_blocks(firsts, seconds) if can_swap(*pair)]
        if len(pairs) > 1:
            yield Change(_SWAP_IN_EVERY_BLOCK, candidate.swapping(pairs))
    for first in range(len(fits.slots)):
        partners = (second for second in range(first + 1, len(fits.slots)) if can_swap(first, second))
        for distance, second in enumerate(itertools.islice(partners, _NEAREST)):
            cost = _SWAP_IN_ONE + distance * _FURTHER_APART
            if is_followed_by_a_norm(first) and is_followed_by_a_norm(second) and can_swap(first + 1, second + 1):
                yield Change(cost, candidate.swapping([(first, second), (first + 1, second + 1)]))
            yield Change(cost, candidate.swapping([(first, second)]))


def _in_the_same_blocks(firsts: Sequence[int], seconds: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs each slot of the rarer role with the nearest of the other, as only some blocks have a shortcut."""
    if len(firsts) == len(seconds):
        return list(zip(firsts, seconds, strict=True))
    rare, common = sorted((firsts, seconds), key=len)
    nearest = {min(common, key=lambda other: abs(other - position)): position for position in rare}
    return list(nearest.items())


def difference(first: Candidate, second: Candidate, fits: Fits) -> str:
    """What the second does differently, for a message."""
    moved = [
        str(slot) for slot, one, other in zip(fits.slots, first.pairing, second.pairing, strict=True) if one != other
    ]
    parts = [f"other arrays for {some_names(moved, 4)}"] if moved else []
    topics = dict.fromkeys(question.topic for question, _ in sorted(first.answers ^ second.answers, key=repr))
    return " and ".join([*parts, *(f"another answer on {topic}" for topic in topics)])
