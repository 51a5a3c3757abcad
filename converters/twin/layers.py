"""A layer, as both the checkpoint and the twin are described: a few arrays, each with its role."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from converters.core.boxes import Shape
from converters.twin import names
from converters.twin.conventions import Cell
from converters.twin.names import Path

# The roles. A norm's scale and an embedding's table count as its weight.
WEIGHT, BIAS, MEAN, VAR = "weight", "bias", "mean", "var"

# The kinds. A checkpoint does not show which of PyTorch's first three a kernel is.
DENSE, CONVOLUTION, TRANSPOSED, KERNEL = "dense", "convolution", "transposed convolution", "kernel"
NORM, TABLE, RAW = "norm", "table", "raw"
# A weight and a bias in a module of the user's own, which may hold the weight either way round.
MATRIX = "matrix"

# The parts of attention's fused projection.
QKV = ("q", "k", "v")


class Share(NamedTuple):
    """One of the parts that a fused layer's outputs consist of, such as the key in QKV."""

    parts: tuple[str, ...]
    lengths: tuple[int, ...]
    position: int

    @property
    def length(self) -> int:
        return self.lengths[self.position]


class Row(NamedTuple):
    """One of the layers that an array has stacked along a dimension."""

    dim: int
    position: int


@dataclass(frozen=True)
class Values:
    """An array of the checkpoint or a tensor of the twin, or the part of one that belongs to a layer."""

    name: str
    # The end of the name that shows its role. Empty if nothing is to be concluded from it.
    leaf: str
    # Without the dimensions of `rows`, but with all the shares.
    shape: Shape
    # Outermost first. Each dimension counts among those that the earlier ones leave.
    rows: tuple[Row, ...] = ()
    share: Share | None = None


@dataclass(frozen=True)
class Surroundings:
    """What the twin shows about a layer besides its tensors."""

    # The likely numbers of attention heads.
    heads: tuple[int, ...] = ()
    # The layer's inputs or outputs may be a flattened image with one of these numbers of channels, the likeliest first.
    input_channels: tuple[int, ...] = ()
    output_channels: tuple[int, ...] = ()
    # It belongs to PyTorch's own attention, whose fused order is known and which has all three biases or none.
    is_builtin_attention: bool = False
    # A buffer, which keeps the twin's value if the checkpoint has nothing for it.
    is_buffer: bool = False
    # The example's forward pass reads it.
    is_used: bool = False
    # Its place in the order in which the twin defines its layers.
    defined_at: int = 0


@dataclass(frozen=True, eq=False)
class Layer:
    path: Path
    kind: str
    arrays: Mapping[str, Values]
    cell: Cell | None = None
    surroundings: Surroundings = Surroundings()

    @cached_property
    def role(self) -> Path:
        """Its path without the numbers of the blocks around it, which is the same in every block."""
        return (*map(names.stem, self.path[:-1]), *self.path[-1:])

    @cached_property
    def signature(self) -> object:
        """All that decides which layers of the other side fit it."""
        arrays = tuple((role, each.leaf, each.shape, each.share) for role, each in self.arrays.items())
        return self.kind, self.cell, arrays, self.surroundings.is_builtin_attention

    def __str__(self) -> str:
        return ".".join(self.path)

    def dissolved(self) -> Iterator["Layer"]:
        """Each array as a layer of its own, for models whose two sides group their arrays differently."""
        for role, values in self.arrays.items():
            kind = self.kind if role == WEIGHT and self.kind != NORM else RAW
            path = self.path if role == WEIGHT else (*self.path, *names.path_of(values.leaf or role))
            yield Layer(path, kind, {WEIGHT: replace(values, leaf="")}, surroundings=self.surroundings)


class Misfit(Exception):
    """An array cannot become a tensor in the way that was tried."""
