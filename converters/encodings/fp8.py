"""FP8 with a scale for each row, as compressed-tensors stores it."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from converters.core.dtypes import Values
from converters.encodings.base import EncodedRows, Output, Rounding, largest_magnitude

_CODE = np.dtype(ml_dtypes.float8_e4m3fn)
_LARGEST_CODE = np.float32(448)
# Looking up a byte is several times faster than casting it.
_VALUE_OF_CODE = np.arange(256, dtype=np.uint8).view(_CODE).astype(np.float32)


class Fp8:
    def takes(self, width: int) -> bool:
        return True

    def outputs(self, width: int) -> Sequence[Output]:
        return [Output("", width, _CODE), Output("_scale", 1, np.dtype(np.float32))]

    def encode(self, rows: Values) -> EncodedRows:
        largest = np.abs(rows).max(axis=1, keepdims=True)
        scales = largest / _LARGEST_CODE
        scales[scales == 0] = 1
        scaled = rows / scales
        # The type has no infinity, so a value that rounding has carried past its range would become NaN.
        codes = np.clip(scaled, -_LARGEST_CODE, _LARGEST_CODE, out=scaled).astype(_CODE)

        errors = _VALUE_OF_CODE.take(codes.view(np.uint8), out=scaled, mode="wrap")
        errors *= scales
        errors -= rows
        return EncodedRows([codes, scales], Rounding(largest_magnitude(errors), float(largest.max())))
