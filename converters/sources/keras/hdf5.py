"""HDF5 files as a tree of groups and arrays. The arrays stream from where `hdf5_index` found their bytes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box, slab_shape
from converters.sources import slabs, streams
from converters.sources.base import Array, Chunk, lost_array
from converters.sources.keras import hdf5_index
from converters.sources.keras.hdf5_index import DatasetRecord, Path
from converters.sources.seekable import seekable
from converters.sources.zips import InZip
from converters.storage import Blob, Location
from converters.storage.base import Stream
from converters.support.untrusted import malformed, parsing

# The library's own caches for a file that is open.
_LIBRARY_BYTES = 4 << 20
_MOST_CELLS_PER_SLAB = 512


@dataclass
class Group:
    path: Path = ()
    # Only those that say something about Keras's layers.
    attributes: dict[str, str] = field(default_factory=dict)
    # Keras 2's format marks the group that holds the layers.
    lists_layers: bool = False
    groups: dict[str, "Group"] = field(default_factory=dict)
    datasets: dict[str, Array] = field(default_factory=dict)

    def all_datasets(self) -> Iterator[Array]:
        yield from self.datasets.values()
        for group in self.groups.values():
            yield from group.all_datasets()

    def made(self, path: Path) -> "Group":
        """The group at a path below this one, which is added if need be."""
        group = self
        for key in path:
            group = group.groups.setdefault(key, Group((*group.path, key)))
        return group


def read_tree(files: Sequence[Location]) -> Group:
    """One tree for all the files, since a layer's variables may lie in several shards."""
    root = Group()
    names = set()
    for file in files:
        file.refuse_pointer()
        blob = file.blob()
        index = hdf5_index.read_index(blob)
        for record in index.groups:
            group = root.made(_keys(record.path))
            group.attributes |= record.attributes
            group.lists_layers |= record.lists_layers
        for dataset in index.datasets:
            with parsing(file):
                array = _array(dataset, blob)
            if array.name in names:
                raise malformed(file, f"it holds a second {array.name}")
            names.add(array.name)
            root.made(array.path[:-1]).datasets[array.path[-1]] = array
    return root


def _keys(path: Path) -> Path:
    """Some releases of Keras joined keys with a backslash on Windows."""
    return tuple(part for key in path for part in key.split("\\"))


def _array(dataset: DatasetRecord, file: Blob) -> Array:
    path = _keys(dataset.path)
    name = ".".join(path)
    if dataset.damage:
        return lost_array(name, path, f"{name} in {file.location} {dataset.damage}")
    dtype = dtypes.parse(dataset.dtype)
    if dataset.offset is None:
        return Array(name, dataset.shape, dtype, partial(_decoded_chunks, dataset, file), path)
    data = file.part(dataset.offset, math.prod(dataset.shape) * dtype.itemsize)
    memory = data.stream_memory + (slabs.SWAPPING_BYTES if dataset.is_big_endian else 0)
    chunk = Chunk(Box.whole(dataset.shape), partial(_open_contiguous, dataset, data), file.location, memory)
    return Array(name, dataset.shape, dtype, lambda: [chunk], path)


def _check_crc(file: Location) -> None:
    """A zip has one CRC for the whole HDF5 file, so the first array that is read has all of it checked."""
    if isinstance(file, InZip):
        file.check()


def _open_contiguous(dataset: DatasetRecord, data: Blob) -> Stream:
    _check_crc(data.location)
    if dataset.is_big_endian:
        return slabs.byte_swapped(data.open(), dtypes.parse(dataset.dtype), math.prod(dataset.shape))
    return data.open()


def _decoded_chunks(dataset: DatasetRecord, file: Blob) -> list[Chunk]:
    """Slabs that the library decodes. Each is made of whole stored chunks, so that none is decoded twice."""
    whole, itemsize = Box.whole(dataset.shape), dtypes.parse(dataset.dtype).itemsize
    if not whole.size:
        return [Chunk(whole, partial(streams.computed, bytes), file.location)]
    cell = dataset.chunk_shape or (1,) * len(dataset.shape)
    cell_bytes = math.prod(cell) * itemsize
    counts = tuple(-(-size // step) for size, step in zip(dataset.shape, cell, strict=True))
    # The library keeps a record for each stored chunk that one read touches.
    cells_per_slab = min(max(1, slabs.SLAB_BYTES // cell_bytes), _MOST_CELLS_PER_SLAB)
    shape = tuple(count * step for count, step in zip(slab_shape(counts, cells_per_slab), cell, strict=True))
    memory = 2 * math.prod(shape) * itemsize + 3 * cell_bytes + _LIBRARY_BYTES
    return [
        Chunk(box, partial(streams.computed, partial(_decode, dataset, file, box)), file.location, memory)
        for box in whole.cut(shape)
    ]


def _decode(dataset: DatasetRecord, file: Blob, box: Box) -> bytes:
    _check_crc(file.location)
    with hdf5_index.opened(seekable(file), file.location) as root:
        values = np.asarray(root["/".join(dataset.path)][box.within(Box.whole(dataset.shape))])
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
