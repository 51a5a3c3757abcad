"""What a pair of factors adds to its weight."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from converters.core import dtypes
from converters.derive.lora.arrangement import Arrangement, fitting
from converters.derive.lora.conventions import conventions
from converters.derive.lora.pairs import Pair, dotted
from converters.derive.lora.scales import Scales
from converters.errors import UsageError
from converters.support.text import fold
from converters.weights.selection import Weight


@dataclass(frozen=True, eq=False)
class Update:
    pair: Pair
    weight: Weight
    arrangement: Arrangement
    scale: float

    @property
    def factor_elements(self) -> int:
        return math.prod(self.pair.a.array.shape) + math.prod(self.pair.b.array.shape)


def updates_of(weights: Mapping[Pair, Weight], scales: Scales, headline: str) -> list[Update]:
    """Raises UsageError, with the headline, if some factors do not fit their weight."""
    updates = []
    misfits: dict[Pair, str] = {}
    taken: set[str] = set()
    for pair, weight in weights.items():
        arrangements = _readings(pair, weight)
        if weight.array.name in taken:
            misfits[pair] = "has two pairs of factors"
        elif not all(dtypes.is_castable(each.array.dtype) for each in (weight, pair.a, pair.b)):
            misfits[pair] = "or one of its factors does not hold floats"
        elif not arrangements:
            misfits[pair] = f"is {list(weight.array.shape)}, which factors of {shapes_of(pair)} do not give"
        elif len({each.meaning for each in arrangements}) > 1:
            misfits[pair] = (
                f"is {list(weight.array.shape)}, so only the model's code knows on which axis the input lies. "
                "Merge that weight in the training code"
            )
        elif conventions().embeddings.search(dotted(weight)) and not arrangements[0].has_leading_inputs:
            misfits[pair] = "has factors for its use as the head alone, so its lookup must not get them"
        else:
            updates.append(Update(pair, weight, arrangements[0], scales.for_pair(pair)))
        taken.add(weight.array.name)
    if misfits:
        groups = fold(misfits, lambda pair: weights[pair].name, misfits.get)
        raise UsageError(headline, [f"{label} {misfits[alike[0]]}" for label, alike in groups])
    return updates


def shapes_of(pair: Pair) -> str:
    return f"{list(pair.a.array.shape)} and {list(pair.b.array.shape)}"


def _readings(pair: Pair, weight: Weight) -> list[Arrangement]:
    """The arrangements that the shapes allow, less those that the library or the weight's name rules out."""
    arrangements = list(fitting(weight.array.shape, pair.a.array.shape, pair.b.array.shape))
    if pair.library.has_leading_inputs:
        return [each for each in arrangements if each.has_leading_inputs]
    axes = conventions().input_axes_of(dotted(weight))
    usual = [each for each in arrangements if axes is not None and each.takes(axes)]
    return usual or arrangements
