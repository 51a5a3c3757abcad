"""Takes each shard from the engine to the destination.

The engine gives a shard's bytes in any order, so they are gathered in a plain file, which seldom leaves the page
cache. Once that is full, tensorstore encodes it. Memory therefore holds only the shards that are being encoded.
"""

import os
import re
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import tensorstore

from converters.core import dtypes
from converters.core.boxes import Box
from converters.core.tensors import File
from converters.output.base import Destination
from converters.output.entries import FileEntry
from converters.output.orbax.grids import MOST_SHARD_BYTES, Grid, Shard
from converters.output.orbax.side_files import tree_metadata
from converters.sources.orbax.folders import TREE_METADATA
from converters.writers import Placement

# The plain file, tensorstore's chunks, and their encoding.
BYTES_PER_ENCODER = 3 * MOST_SHARD_BYTES
_ZARR_METADATA = "zarr.json"
_OS_ERROR = re.compile(r"os_error_code='(\d+)'")


class PlainBytes:
    """A `Writer` of files that hold one tensor and nothing else."""

    stem = suffix = ""
    dtypes = dtypes.SAFETENSORS_CODES

    def place(self, file: File) -> Placement:
        return Placement(offsets=(0,), size=file.nbytes)

    def frame(self, file: File, checksums: Sequence[int]) -> Iterable[tuple[int, bytes]]:
        return ()


class ShardStore:
    """A `FileStore` for the plain files, which hands the encoded ones on to a destination."""

    def __init__(
        self,
        shards: Sequence[Shard],
        grids: Sequence[Grid],
        tree: PurePosixPath,
        destination: Destination,
        encoders: int,
    ) -> None:
        self._tree = tree
        self._destination = destination
        self._encoders = threading.Semaphore(encoders)
        self.folder = destination.folder / ".plain"
        self.folder.mkdir()
        # A plain file is named by its shard's number.
        self._shards = shards
        self.plain_files = [File(str(number), (shard.tensor,)) for number, shard in enumerate(shards)]
        context = _context(encoders)
        self._arrays = {
            grid.array.name: _open(grid, destination.folder / tree / grid.array.name, context) for grid in grids
        }
        self._grids = grids
        # The files that the destination has been given.
        self.stored_names: list[str] = []

    def make_room(self) -> None:
        self._destination.make_room()

    def stop(self) -> None:
        self._destination.stop()

    def finished(self, name: str, entry: FileEntry) -> None:
        shard, plain_file = self._shards[int(name)], self.folder / name
        with self._encoders:
            self._encode(shard, plain_file)
        plain_file.unlink()
        self._hand_on(self._tree.joinpath(shard.tensor.name, "c", *map(str, shard.position)))

    def _encode(self, shard: Shard, plain_file: Path) -> None:
        values = np.memmap(plain_file, np.uint8, mode="r").view(shard.tensor.dtype).reshape(shard.tensor.shape)
        if shard.is_transposed:
            values = values.T
        array = self._arrays[shard.tensor.name]
        place = array[shard.box.within(Box.whole(array.shape))]
        try:
            place.write(values, can_reference_source_data_indefinitely=True).result()
        except ValueError as error:
            raise _as_os_error(error) from error

    def describe_arrays(self) -> None:
        """Adds each array's metadata, and then the list of the arrays. Returns once all files are safely stored."""
        for grid in self._grids:
            self._add_file(self._tree / grid.array.name / _ZARR_METADATA, _metadata_file(grid))
        self._destination.flush()
        self._add_file(self._tree / TREE_METADATA, tree_metadata(self._arrays))
        self._destination.flush()

    def _add_file(self, name: PurePosixPath, data: bytes) -> None:
        path = self._destination.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        self._hand_on(name)

    def _hand_on(self, name: PurePosixPath) -> None:
        size = (self._destination.folder / name).stat().st_size
        # Only a run that resumes would read the checksum.
        self._destination.finished(str(name), FileEntry(size, crc32=""))
        self.stored_names.append(str(name))


def _context(encoders: int) -> tensorstore.Context:
    return tensorstore.Context(
        {
            "data_copy_concurrency": {"limit": encoders},
            "file_io_concurrency": {"limit": encoders},
            # The destination flushes the files, and keeps other runs out.
            "file_io_sync": False,
            "file_io_locking": {"mode": "none"},
        }
    )


def _spec(grid: Grid) -> dict[str, Any]:
    """Weights are not compressed: that would save a fifth of the space, and take most of the time."""
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    sharding = {"chunk_shape": grid.chunk_shape, "codecs": [little_endian]}
    metadata = {
        "shape": grid.array.shape,
        "data_type": dtypes.name(grid.array.dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid.shard_shape}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    return {"driver": "zarr3", "metadata": metadata, "store_data_equal_to_fill_value": True}


def _open(grid: Grid, folder: Path, context: tensorstore.Context) -> tensorstore.TensorStore:
    """Writes nothing yet. The folder is always a local one, since a bucket's files go through our own client."""
    spec = _spec(grid) | {"kvstore": {"driver": "file", "path": f"{folder}/"}}
    return tensorstore.open(spec, open=True, assume_metadata=True, context=context).result()


def _metadata_file(grid: Grid) -> bytes:
    memory = tensorstore.KvStore.open("memory://").result()
    tensorstore.open(_spec(grid), kvstore=memory, create=True).result()
    return memory[_ZARR_METADATA]


def _as_os_error(error: ValueError) -> OSError:
    """tensorstore reports a failed write as a ValueError, with the system's code in its text."""
    if found := _OS_ERROR.search(str(error)):
        code = int(found[1])
        return OSError(code, os.strerror(code))
    return OSError(str(error))
