"""Reads the .npz files in which users record a model's inputs and outputs, for --example and --logits."""

import os
import zipfile

import numpy as np
from numpy.typing import NDArray

from converters.errors import UsageError, reason
from converters.support import limits
from converters.support.text import size_text


def read_arrays(file: str | os.PathLike[str], fix: str) -> dict[str, NDArray[np.generic]]:
    """Raises UsageError, which ends in `fix`."""
    try:
        with zipfile.ZipFile(os.path.expanduser(file)) as archive:
            return _arrays_in(archive)
    except Exception as error:  # zipfile and NumPy let the errors of their decoders and of Python's parser through.
        raise UsageError(f"Cannot read {os.fspath(file)}: {reason(error)}. {fix}") from error


def _arrays_in(archive: zipfile.ZipFile) -> dict[str, NDArray[np.generic]]:
    members = archive.infolist()
    if sum(member.file_size for member in members) > limits.EXAMPLE_BYTES:
        raise ValueError(f"it unpacks past the limit of {size_text(limits.EXAMPLE_BYTES)}")
    arrays = {}
    for member in members:
        # Of other methods, zipfile unpacks more than the stated size before it cuts the result short.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is compressed in a way that NumPy never writes")
        if not member.filename.endswith(".npy"):
            raise ValueError(f"{member.filename} is no NumPy array")
        with archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            # Only a file that is read to its end has its CRC checked.
            if stream.read(1):
                raise ValueError(f"{member.filename} has more bytes than its shape takes")
        arrays[member.filename.removesuffix(".npy")] = array
    return arrays
