"""Finds what may be quantized, in any library's form and whether or not it can be dequantized."""

from collections.abc import Sequence

from converters.core import dtypes
from converters.derive.quantized.schemes import conventions, unboxed
from converters.weights.selection import Weight


def possible_codes(weights: Sequence[Weight]) -> list[str]:
    """The stored names of the arrays that are, or look like, part of a quantized weight."""
    floats = [unboxed(weight.name) for weight in weights if dtypes.is_castable(weight.array.dtype)]
    with_floats = {_module(name) for name in floats}
    with_scales = {_module(name) for name in floats if "scale" in name.rpartition(".")[2]}

    def looks_like_codes(weight: Weight) -> bool:
        dtype, module = weight.array.dtype, _module(unboxed(weight.name))
        if dtype.kind == "b" or dtypes.is_castable(dtype):
            return False
        is_narrow, is_matrix = dtype.itemsize == 1, len(weight.array.shape) > 1
        if "float" in dtypes.name(dtype):
            return True
        if module in with_scales:
            return is_narrow or is_matrix  # Wider integers may hold packed codes.
        return is_narrow and is_matrix and module in with_floats

    return [weight.array.name for weight in weights if _has_known_name(weight) or looks_like_codes(weight)]


def _has_known_name(weight: Weight) -> bool:
    name, known = unboxed(weight.name), conventions()
    if any(scheme.takes(name, weight.array) for scheme in known.schemes):
        return True
    return any(refusal.fits(name, weight.array) for refusal in known.unsupported)


def _module(name: str) -> str:
    return name.rpartition(".")[0]
