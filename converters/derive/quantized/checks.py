"""Tells look-alikes from a scheme by the first values, where names, shapes and dtypes are the same."""

from collections.abc import Callable

import numpy as np

from converters.core.dtypes import Values

# Fewer codes than this prove nothing.
_FEWEST_CODES = 64
# The largest code of a channel is 127, or one less if the layer computed in bfloat16.
_INT8_PEAK = 126


def _not_packed(codes: Values, scales: Values) -> str | None:
    """Keras's int4 is two codes from -7 to 7 in each int8. A low half is never -8, as in 1 of 16 int8 codes."""
    has_minus_eight = np.any(codes.astype(np.int8) & 0xF == 8)
    if has_minus_eight or np.count_nonzero(codes) < _FEWEST_CODES:
        return None
    # An identity matrix has no -8 either.
    shared_axes = tuple(axis for axis, size in enumerate(scales.shape) if size == 1)
    peaks = np.abs(codes).max(axis=shared_axes)
    if np.all((peaks == 0) | (peaks >= _INT8_PEAK)):
        return None
    return "it holds Keras's int4 quantization, which packs its codes"


def _scale_divides(codes: Values, scales: Values) -> str | None:
    """A scale that divides is 7 or 127 over the largest weight. One that multiplies is the inverse."""
    if scales.max() >= 1:
        return None
    return "its scales are all below 1, so they are not the divisors that gemma stores under these names"


# Each gives the reason for a refusal, if there is one.
CHECKS: dict[str, Callable[[Values, Values], str | None]] = {
    "not_packed": _not_packed,
    "scale_divides": _scale_divides,
}
