"""Runs candidates on the example, the likeliest first, until one reproduces it."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from converters.twin import candidates
from converters.twin.candidates import Candidate, Change
from converters.twin.choices import Choices
from converters.twin.fitting import Fits
from converters.twin.pairing import Ranked

MOST_TRIES = 400
# Candidates that cannot be written, or give the same tensors as another, cost no forward pass but still some time.
_LOOKS_PER_TRY = 5
_LIKELIEST_FIRST = 4
# Once a candidate passes, this many of its closest rivals are run; more while it is not exact.
_RIVALS, _RIVALS_OF_AN_INEXACT_ONE = 8, 40
# An error up to this is float32's rounding, so the candidate counts as exact.
_EXACT = 2e-5
# A rival must be this much closer to count as better, since rounding alone moves the error.
CLEARLY = 3


@dataclass(frozen=True)
class Try:
    candidate: Candidate
    error: float
    choices: Choices


# Runs a candidate. None if that cannot be done or would show nothing new.
Run = Callable[[Candidate], Try | None]


@dataclass
class _Queue:
    """Candidates by their priority, the lowest first. Among equals the earlier one wins."""

    _heap: list[tuple[tuple[float, ...], int, Candidate]] = field(default_factory=list)
    _arrivals: Iterator[int] = field(default_factory=itertools.count)

    def add(self, candidate: Candidate, *priority: float) -> None:
        heapq.heappush(self._heap, (priority, next(self._arrivals), candidate))

    def pop(self) -> tuple[float, Candidate]:
        priority, _, candidate = heapq.heappop(self._heap)
        return priority[-1], candidate

    def __bool__(self) -> bool:
        return bool(self._heap)


class Search:
    def __init__(self, fits: Fits, pairings: Sequence[Ranked], run: Run, tolerance: float) -> None:
        self._fits, self._pairings, self._run, self._tolerance = fits, pairings, run, tolerance
        self._seen: set[Candidate] = set()
        self.tries: list[Try] = []

    def find(self, most_tries: int) -> Try | None:
        """The candidate to take, or None if none is within the tolerance."""
        passing = self._first_that_passes(most_tries)
        return passing and self._best_among_rivals(passing)

    def _try(self, candidate: Candidate) -> Try | None:
        if candidate in self._seen:
            return None
        self._seen.add(candidate)
        if result := self._run(candidate):
            self.tries.append(result)
        return result

    def _first_that_passes(self, most_tries: int) -> Try | None:
        """Takes turns between the likeliest candidates and the neighbours of those that came closest.

        The first finds a model whose output is all or nothing, and the second one with many independent choices.
        """
        likely, close = _Queue(), _Queue()
        for cost, pairing in self._pairings:
            likely.add(Candidate(pairing), cost)
        while (likely or close) and len(self.tries) < most_tries and len(self._seen) < most_tries * _LOOKS_PER_TRY:
            is_likelys_turn = len(self.tries) < _LIKELIEST_FIRST or len(self.tries) % 2 == 0
            queue = likely if likely and (is_likelys_turn or not close) else close
            cost, candidate = queue.pop()
            closest = min((earlier.error for earlier in self.tries), default=None)
            result = self._try(candidate)
            if result is None:
                continue
            if result.error <= self._tolerance:
                return result
            answers = list(candidates.other_answers(candidate, result.choices))
            for change in answers if queue is likely else ():
                likely.add(change.candidate, cost + change.cost)
            if closest is None or result.error < closest or len(self.tries) <= _LIKELIEST_FIRST:
                for change in [*answers, *candidates.swaps(candidate, self._fits)]:
                    close.add(change.candidate, result.error, change.cost)
        return None

    def _best_among_rivals(self, best: Try) -> Try:
        """A wrong candidate can pass where a choice has little effect, so its neighbours are run too."""
        rivals, tried = self._rivals(best), 0
        for _ in range(MOST_TRIES):
            wanted = _RIVALS if best.error <= _EXACT else _RIVALS_OF_AN_INEXACT_ONE
            if not rivals or tried >= wanted:
                break
            result = self._try(rivals.pop().candidate)
            tried += result is not None
            if result and result.error * CLEARLY < best.error:
                best, rivals, tried = result, self._rivals(result), 0
        return best

    def _rivals(self, best: Try) -> list[Change]:
        """The closest last."""
        changes = [
            *candidates.other_answers(best.candidate, best.choices),
            *candidates.swaps(best.candidate, self._fits),
        ]
        for cost, pairing in self._pairings[: _RIVALS + 1]:
            changes.append(Change(cost - self._pairings[0].cost, Candidate(pairing, best.candidate.answers)))
        return sorted(changes, key=lambda change: change.cost)[::-1]
