"""Finds NaN and infinity in blocks that are in the processor's cache anyway.

np.isfinite has no fast loop for floats below 32 bits, and allocates its result. So the bits are reduced as integers.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from converters.core.dtypes import DType, Values
from converters.core.tensors import Tensor
from converters.encodings.base import Rounding
from converters.errors import SourceError
from converters.support.text import some_names

# NumPy's tests make an array of their results, which must stay small beside a worker's block.
_ELEMENTS_AT_ONCE = 1 << 18


class NonFinite(StrEnum):
    NAN = "NaN"
    INFINITY = "infinity"


# What each tensor holds, by name. Tensors that are finite are left out.
Findings = Mapping[str, frozenset[NonFinite]]


class _Encoding(NamedTuple):
    """How a float type spells NaN and infinity."""

    # The type itself, or that of a complex number's two parts.
    real: DType
    signed: DType
    unsigned: DType
    sign_bit: int
    # The lowest bit pattern that is not finite. Every other such pattern has these bits set too.
    lowest: int


@cache
def _encoding(dtype: DType) -> _Encoding | None:
    """None for a type whose values are all finite: integers, and floats below 8 bits."""
    try:
        real = ml_dtypes.finfo(dtype).dtype
    except ValueError:
        return None
    # A type without an infinity turns it into NaN.
    infinity = np.array(np.inf, real)
    if np.isfinite(infinity):
        return None
    signed, unsigned = np.dtype(f"i{real.itemsize}"), np.dtype(f"u{real.itemsize}")
    sign_bit = 1 << (8 * real.itemsize - 1)
    return _Encoding(real, signed, unsigned, sign_bit, lowest=int(infinity.view(unsigned)))


def all_finite(values: Values) -> bool:
    """Whether an array of real numbers holds neither NaN nor infinity."""
    encoding = _encoding(values.dtype)
    if encoding is None or values.size == 0:
        return True
    unsigned, lowest = values.view(encoding.unsigned), encoding.lowest
    # One pass settles most blocks of weights: no value below 2 sets the exponent's top bit.
    bits_in_use = int(np.bitwise_or.reduce(unsigned, axis=None))
    if bits_in_use & lowest != lowest:
        return True
    signed = values.view(encoding.signed)
    if lowest == encoding.sign_bit:
        # The fnuz kinds of float8 have one NaN, in the place of negative zero.
        return int(signed.min()) != -encoding.sign_bit
    # Floats of one sign are ordered as their bits are, with infinity and NaN at the top.
    largest_positive, largest_negative = int(signed.max()), int(unsigned.max())
    return largest_positive < lowest and largest_negative < (lowest | encoding.sign_bit)


def find_in(data: memoryview, dtype: DType) -> frozenset[NonFinite]:
    """Which of NaN and infinity occur in the bytes of whole elements."""
    encoding = _encoding(dtype)
    if encoding is None:
        return frozenset()
    values = np.frombuffer(data, encoding.real)
    if all_finite(values):
        return frozenset()
    found = set()
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), _ELEMENTS_AT_ONCE):
            part = values[start : start + _ELEMENTS_AT_ONCE]
            if np.isnan(part).any():
                found.add(NonFinite.NAN)
            if np.isinf(part).any():
                found.add(NonFinite.INFINITY)
    return frozenset(found)


class Watch:
    """Collects what a sink's tensors hold, from any thread. With `refuses`, the first find ends the run."""

    def __init__(self, tensors: Sequence[Tensor], refuses: bool = False) -> None:
        self._tensors = tensors
        self._refuses = refuses
        self._found: dict[int, frozenset[NonFinite]] = {}
        self._roundings: dict[int, Rounding] = {}
        self._lock = threading.Lock()

    def look_at(self, tensor_index: int, data: memoryview) -> None:
        tensor = self._tensors[tensor_index]
        found = find_in(data, tensor.dtype)
        if not found:
            return
        if self._refuses:
            raise refusal({tensor.name: found})
        with self._lock:
            self._found[tensor_index] = self.found_in(tensor_index) | found

    def found_in(self, tensor_index: int) -> frozenset[NonFinite]:
        return self._found.get(tensor_index, frozenset())

    def note_rounding(self, tensor_index: int, rounding: Rounding) -> None:
        with self._lock:
            self._roundings[tensor_index] = rounding.joined(self._roundings.get(tensor_index, rounding))

    def rounding_of(self, tensor_index: int) -> Rounding | None:
        return self._roundings.get(tensor_index)

    def findings(self) -> Findings:
        return merged((self._tensors[index].name, self._found[index]) for index in sorted(self._found))


def merged(pieces: Iterable[tuple[str, frozenset[NonFinite]]]) -> Findings:
    """One finding for each name, since several ranks may hold pieces of one tensor."""
    findings: dict[str, frozenset[NonFinite]] = {}
    for name, found in pieces:
        if found:
            findings[name] = findings.get(name, frozenset()) | found
    return findings


def describe(findings: Findings) -> str:
    """A sentence such as: Found NaN in layers.{0..3}.bias, and infinity in mask."""
    clauses = []
    for kind in NonFinite:
        names = [name for name, found in findings.items() if kind in found]
        if names:
            clauses.append(f"{kind} in {some_names(names)}")
    return f"Found {', and '.join(clauses)}."


def notice(findings: Findings) -> str:
    return f"{describe(findings)} Unless that is meant, as in a mask, the training diverged: try an earlier step."


def refusal(findings: Findings) -> SourceError:
    return SourceError(
        f"{describe(findings)} The export stopped there, so other tensors may be affected too. "
        "Choose an earlier --step, or give --non-finite notice to export the values as they are.",
        is_permanent=True,
    )
