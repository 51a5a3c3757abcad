"""Element types, including those that NumPy knows only through ml_dtypes."""

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]
Values = NDArray[Any]

# What safetensors calls each type.
SAFETENSORS_CODES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32", "int32": "I32",
    "uint64": "U64", "int64": "I64", "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
    "complex64": "C64", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ", "float8_e8m0fnu": "F8_E8M0",
}  # fmt: skip
_CASTABLE = {np.dtype(kind) for kind in (ml_dtypes.bfloat16, np.float16, np.float32, np.float64)}
_TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-3}
_BY_NAME = {
    name: np.dtype(kind)
    for name, kind in vars(ml_dtypes).items()
    if isinstance(kind, type) and issubclass(kind, np.generic)
} | {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIqQefdFD"}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}
_BY_CODE = {dtype.str[1:]: dtype for dtype in _BY_NAME.values() if dtype.isbuiltin == 1}


def parse(text: str) -> DType:
    """A numeric type from its name (bfloat16) or NumPy's code for it (<f4)."""
    if text in _BY_NAME:
        return _BY_NAME[text]
    if text[:1] in "<>|" and text[1:] in _BY_CODE:
        return _BY_CODE[text[1:]]
    raise ValueError(f"unsupported dtype {text!r}")


def name(dtype: DType) -> str:
    """The same as dtype.name, which takes microseconds."""
    return _NAMES.get(dtype) or dtype.name


def is_castable(dtype: DType) -> bool:
    """Integers and floats below 16 bits carry quantized or counted values, so they are never cast."""
    return dtype in _CASTABLE


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iub"


def tolerance(weights: Iterable[DType]) -> float:
    """How far a model's outputs may be off, relative to the largest, by the least precise dtype among its weights."""
    return max(
        (_TOLERANCES.get(name(dtype), _TOLERANCES["float32"]) for dtype in weights), default=_TOLERANCES["float32"]
    )


def can_hold(dtype: DType, value: float) -> bool:
    """Whether an integer type has this very value, or a float type one near it."""
    with np.errstate(all="ignore"):
        stored = np.array(value, np.float64).astype(dtype)
    return bool(stored == value) if is_integer(dtype) else bool(np.isfinite(stored))


def as_bytes(values: Values) -> memoryview:
    """The memory of a contiguous array."""
    return values.reshape(-1).view(np.uint8).data
