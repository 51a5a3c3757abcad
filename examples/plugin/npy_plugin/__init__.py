"""A source for folders of .npy files, one array each."""

import hashlib
import io

import numpy as np

from converters import SourceError
from converters.plugin_api import Array, Box, Checkpoint, Chunk, Location, Run, Step


class NpyFolder:
    command = "orbax2hf"
    generic_mapping = "flax"

    def find(self, location: Location) -> Run | None:
        files = {name: entry for name, entry in sorted(location.entries().items()) if name.endswith(".npy")}

        def open_step(item: str | None, average: bool) -> Checkpoint:
            arrays = [read_header(location / name) for name in files]
            fingerprint = hashlib.sha256(repr(files).encode()).hexdigest()
            return Checkpoint({array.name: array for array in arrays}, fingerprint, location)

        return Run([Step(location.name, None, open_step)]) if files else None


def read_header(file: Location) -> Array:
    blob = file.blob()
    header = io.BytesIO(blob.part(0, min(blob.size, 4096)).read())
    try:
        np.lib.format.read_magic(header)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    except ValueError as error:
        raise SourceError(f"{file} is damaged: {error}.") from error
    if is_fortran or dtype.kind not in "biufc" or not dtype.isnative:
        raise SourceError(f"{file} must hold little-endian numbers in C order.")
    data = blob.part(header.tell(), blob.size - header.tell())
    chunk = Chunk(Box.whole(shape), data.open, file, data.stream_memory)
    return Array(file.name.removesuffix(".npy"), shape, dtype, lambda: [chunk])
