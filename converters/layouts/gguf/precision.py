"""Chooses the type in which each tensor is stored. Its moves read the source, so this is the only rounding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from converters import encodings
from converters.core.tensors import Tensor
from converters.layouts.gguf.tensors import FLOAT32, Renamed
from converters.support.text import some_names


class Stored(NamedTuple):
    tensors: list[Tensor]
    notices: list[str]


def stored(renamed: Sequence[Renamed], encoding: str | None) -> Stored:
    tensors: list[Tensor] = []
    unencodable = []
    for tensor, is_exact in renamed:
        if is_exact:
            tensors.append(replace(tensor, dtype=FLOAT32))
        elif encoding and encodings.can_encode(tensor, encoding):
            tensors += encodings.encoded(tensor, encoding)
        else:
            # llama.cpp does not multiply in float64.
            tensors.append(replace(tensor, dtype=FLOAT32) if tensor.dtype.itemsize > FLOAT32.itemsize else tensor)
            unencodable.append(tensor.name)
    if not encoding or not unencodable:
        return Stored(tensors, [])
    reason = "whole rows from one array, in blocks of 32 values"
    if not any(tensor.encoded for tensor in tensors):
        return Stored(tensors, [f"Nothing is quantized: {encoding} needs {reason}, which no matrix here has."])
    return Stored(tensors, [f"Kept as floats, since {encoding} needs {reason}: {some_names(unencodable)}."])
