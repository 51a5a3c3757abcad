"""What an encoding provides."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from converters.core.dtypes import DType, Values


class Output(NamedTuple):
    """One of the tensors that an encoding gives. It has a row for each row of floats."""

    # Follows the name of the tensor of floats.
    suffix: str
    width: int
    dtype: DType


class Rounding(NamedTuple):
    """The largest error among some values, and the largest of the values. Neither has a sign."""

    error: float
    largest: float

    def joined(self, other: "Rounding") -> "Rounding":
        return Rounding(max(self.error, other.error), max(self.largest, other.largest))

    @property
    def relative(self) -> float:
        return self.error / self.largest if self.largest else 0.0


class EncodedRows(NamedTuple):
    outputs: Sequence[Values]
    # Not finite if the rows hold a value that the encoding cannot.
    rounding: Rounding


class Encoding(Protocol):
    def takes(self, width: int) -> bool:
        """Whether rows of this length can be encoded."""

    def outputs(self, width: int) -> Sequence[Output]: ...

    def encode(self, rows: Values) -> EncodedRows:
        """Takes a matrix of float32, and leaves it as it is. A row's result does not depend on the other rows."""


def largest_magnitude(values: Values) -> float:
    """NaN if any value is."""
    return max(float(values.max()), -float(values.min()))
