"""GGUF's Q8_0: each 32 values of a row become a float16 scale and 32 signed bytes."""

from collections.abc import Sequence

import numpy as np

from converters.core.dtypes import Values
from converters.encodings.base import EncodedRows, Output, Rounding, largest_magnitude

_BLOCK_VALUES, _LARGEST_CODE = 32, np.float32(127)
_BLOCK = np.dtype([("scale", "<f2"), ("codes", "i1", _BLOCK_VALUES)])
# The float32 just below one half. With a whole half, that very value would be rounded up to 1.
_NEARLY_HALF = np.nextafter(np.float32(0.5), np.float32(0))
_SIGN_BIT = np.uint32(1 << 31)


class Q8_0:
    """The arithmetic is llama.cpp's, step by step, so that the bytes are the same."""

    def takes(self, width: int) -> bool:
        return width % _BLOCK_VALUES == 0

    def outputs(self, width: int) -> Sequence[Output]:
        return [Output("", width // _BLOCK_VALUES * _BLOCK.itemsize, np.dtype(np.uint8))]

    def encode(self, rows: Values) -> EncodedRows:
        values = rows.reshape(-1, _BLOCK_VALUES)
        largest = _largest_of_each(values)
        scales = largest / _LARGEST_CODE
        reciprocals = 1 / scales
        reciprocals[np.isinf(reciprocals)] = 0
        codes = _rounded(values * reciprocals[:, None])

        blocks = np.empty(len(values), _BLOCK)
        blocks["scale"], blocks["codes"] = scales, codes
        codes *= blocks["scale"].astype(np.float32)[:, None]
        codes -= values
        rounding = Rounding(largest_magnitude(codes), float(largest.max()))
        return EncodedRows([blocks.view(np.uint8)], rounding)


def _largest_of_each(blocks: Values) -> Values:
    """Compares neighbours until one is left, since NumPy is slow to reduce many short rows."""
    magnitudes: Values = np.abs(blocks).reshape(-1)
    while len(magnitudes) > len(blocks):
        magnitudes = np.maximum(magnitudes[0::2], magnitudes[1::2])
    return magnitudes


def _rounded(values: Values) -> Values:
    """Rounds in place, with halves away from zero."""
    halves = values.view(np.uint32) & _SIGN_BIT
    halves |= _NEARLY_HALF.view(np.uint32)
    values += halves.view(np.float32)
    np.trunc(values, out=values)
    return values
