"""The questions that shapes leave open, such as whether a kernel is flipped, and one candidate's answers to them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from converters.twin.layers import Misfit

T = TypeVar("T")

# An option that costs at most this much more than the likeliest is common enough that only an example can rule it out.
COMMON = 1.0
# One that is only worth trying when nothing else fits.
RARE = 4.0


@dataclass(frozen=True)
class Option(Generic[T]):
    label: str
    value: T
    # How unlikely it is.
    cost: float = 0.0


class Question(NamedTuple):
    """Layers that ask the same question get the same answer, as the blocks of one model would."""

    topic: str
    subject: Hashable


Answers = Mapping[Question, str]


@dataclass
class Choices:
    """Answers the questions of the transforms, and notes what else could have been answered."""

    answers: Answers = field(default_factory=dict)
    # For each question that was asked, the extra cost of each answer over the likeliest.
    asked: dict[Question, dict[str, float]] = field(default_factory=dict)
    # How unlikely the likeliest answers were, which happens where shapes rule out the usual ones.
    strain: float = 0.0

    def pick(self, question: Question, options: Sequence[Option[T]]) -> T:
        """The option that is this candidate's answer, or else the likeliest. Without any, the layers do not fit."""
        if not options:
            raise Misfit
        likeliest = min(options, key=lambda option: option.cost)
        self.strain += likeliest.cost
        if len(options) > 1:
            costs = self.asked.setdefault(question, {likeliest.label: 0.0})
            for option in options:
                costs.setdefault(option.label, option.cost - likeliest.cost)
        wanted = self.answers.get(question)
        return next((option for option in options if option.label == wanted), likeliest).value
