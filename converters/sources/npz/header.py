"""The header of a .npy file."""

import io
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from converters.core.boxes import Shape
from converters.core.dtypes import DType
from converters.storage import Location
from converters.support.untrusted import parsing

# NumPy refuses a header of more than 10,000 bytes itself.
_LONGEST = 10_100


class Header(NamedTuple):
    shape: Shape
    is_fortran: bool
    # As NumPy gives it: perhaps big-endian, and perhaps no number at all.
    dtype: DType
    # Where the elements start.
    size: int


def read_header(file: Location) -> Header:
    stream = io.BytesIO(file.head(_LONGEST))
    with parsing(file):
        major, _ = npy.read_magic(stream)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read(stream)
        except Exception as error:  # NumPy parses the text as Python, and lets the parser's own errors through.
            raise ValueError("its header cannot be parsed") from error
    return Header(shape, is_fortran, np.dtype(dtype), stream.tell())
