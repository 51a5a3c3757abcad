"""What the stages hand to each other: tensors described by their moves, and the files that hold them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from converters.core.boxes import Box, Shape
from converters.core.dtypes import DType
from converters.core.moves import Move
from converters.support.text import with_new_start


class Split(NamedTuple):
    """Where ranks may cut a tensor: into equal `units` along `dim`, such as heads."""

    dim: int
    units: int
    label: str
    # A fused dimension has several blocks, such as gate and up. Each has that many units, and is cut by itself.
    blocks: int = 1


class Fill(NamedTuple):
    """A part of a tensor that comes from no array, such as padding."""

    box: Box
    value: float


class Region(NamedTuple):
    """The parts of a whole tensor that one rank holds."""

    whole: Shape
    boxes: tuple[Box, ...]


class Encoded(NamedTuple):
    """Says that a tensor is one output of an encoding, and that its moves fill the floats which are encoded."""

    encoding: str
    output: int
    # The name and the shape of those floats.
    source: str
    shape: Shape


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    moves: tuple[Move, ...]
    fills: tuple[Fill, ...] = ()
    split: Split | None = None
    region: Region | None = None
    encoded: Encoded | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def arrays_read_by(tensors: Iterable[Tensor]) -> list[str]:
    """The names of the arrays that the tensors' moves read, each once and in order."""
    return list(dict.fromkeys(move.array for tensor in tensors for move in tensor.moves))


@dataclass(frozen=True, slots=True)
class Join:
    """A tensor that a consumer wants in place of others: each row of parts end to end, then the rows stacked."""

    name: str
    rows: tuple[tuple[str, ...], ...]
    stacked: bool
    keeps_parts: bool


@dataclass(frozen=True)
class Needs:
    """What one consumer expects of one model family, as its mapping says. Sizes go by the label of a split."""

    joins: tuple[Join, ...] = ()
    scalars: Mapping[str, float] = field(default_factory=dict)
    repeat: frozenset[str] = frozenset()
    pad: Mapping[str, int] = field(default_factory=dict)
    # From the start of a tensor's name to the start that the consumer knows it by. The first that fits counts.
    renamed: Mapping[str, str] = field(default_factory=dict)

    def name_for(self, tensor: str) -> str:
        return with_new_start(tensor, self.renamed)


@dataclass(frozen=True)
class File:
    name: str
    tensors: tuple[Tensor, ...]
    rank: int | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    # Made while planning, for a format whose header holds more than a list of the tensors.
    header: bytes = field(default=b"", repr=False)

    @property
    def nbytes(self) -> int:
        """Of its tensors, without a header."""
        return sum(tensor.nbytes for tensor in self.tensors)
