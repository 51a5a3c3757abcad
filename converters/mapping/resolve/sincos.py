"""The fixed 2-D sine and cosine positions of a square image, which a model computes and so does not store."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from converters.core.boxes import Shape
from converters.core.dtypes import DType
from converters.mapping.language.expressions import Expression
from converters.support import limits
from converters.support.text import size_text

_TEMPERATURE = 10_000.0
# The sine and the cosine of a patch's column, and those of its row.
_QUARTERS = 4
_LARGEST_ITEM = 8


def shape_of(dimensions: Sequence[Expression], values: Mapping[str, Any]) -> Shape:
    """Raises ValueError with what is missing or wrong."""
    for dimension in dimensions:
        for name in dimension.names:
            if values.get(name) is None:
                raise ValueError(f"{name} is needed, which shapes cannot show. Give --set {name}=N")
        if not (dimension(values) >= 1 and dimension(values) % 1 == 0):
            raise ValueError(f"{dimension.text} must be a positive whole number")
    shape = tuple(int(dimension(values)) for dimension in dimensions)
    *leading, _, width = shape
    if math.prod(leading) != 1:
        raise ValueError("all but its last two dimensions must be 1")
    if width % _QUARTERS or width == _QUARTERS:
        raise ValueError(f"its width must be a multiple of {_QUARTERS} from 8 on, not {width}")
    if math.prod(shape) * _LARGEST_ITEM > limits.CONSTANT_BYTES:
        raise ValueError(f"would take more than the limit of {size_text(limits.CONSTANT_BYTES)}")
    return shape


def table(shape: Shape, dtype: DType) -> io.BytesIO:
    """A row for each patch of the largest square that fits, line by line. Rows left over come first and are zero."""
    *_, rows, width = shape
    side = math.isqrt(rows)
    frequencies = _TEMPERATURE ** -np.linspace(0, 1, width // _QUARTERS)
    angles = np.outer(np.arange(side), frequencies)
    waves = np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(dtype)

    stream = io.BytesIO()
    stream.write(np.zeros((rows - side * side, width), dtype).tobytes())
    for line in waves:
        stream.write(np.concatenate([waves, np.broadcast_to(line, waves.shape)], axis=1).tobytes())
    stream.seek(0)
    return stream
