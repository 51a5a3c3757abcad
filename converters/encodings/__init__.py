"""Encodings: how rows of floats are stored in fewer bits. They know nothing of models or files."""

import math
from collections.abc import Mapping
from dataclasses import replace

from converters.core import dtypes
from converters.core.tensors import Encoded, Tensor
from converters.encodings.base import Encoding
from converters.encodings.fp8 import Fp8
from converters.encodings.q8_0 import Q8_0

ENCODINGS: Mapping[str, Encoding] = {"q8_0": Q8_0(), "fp8": Fp8()}
# A row must fit in the smallest block of a worker, as float32.
_LONGEST_ROW = 1 << 18


def can_encode(tensor: Tensor, name: str) -> bool:
    """Whether a tensor holds floats, in rows that suit the encoding and that each come from one array."""
    if not tensor.shape or not tensor.moves or tensor.fills or not dtypes.is_castable(tensor.dtype):
        return False
    last_dim, width = len(tensor.shape) - 1, tensor.shape[-1]
    moved = (math.prod(axis.size for axis in move.axes if axis.target_dim == last_dim) for move in tensor.moves)
    return width <= _LONGEST_ROW and all(count == width for count in moved) and ENCODINGS[name].takes(width)


def encoded(tensor: Tensor, name: str) -> list[Tensor]:
    """The tensors that take the place of one: its codes, and perhaps its scales."""
    return [
        replace(
            tensor,
            name=tensor.name + output.suffix,
            shape=(*tensor.shape[:-1], output.width),
            dtype=output.dtype,
            encoded=Encoded(name, position, tensor.name, tensor.shape),
        )
        for position, output in enumerate(ENCODINGS[name].outputs(tensor.shape[-1]))
    ]
