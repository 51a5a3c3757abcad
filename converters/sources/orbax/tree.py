"""Lists the arrays of one saved tree."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box
from converters.errors import SourceError
from converters.sources import streams
from converters.sources.base import (
    Array,
    Checkpoint,
    Chunk,
    by_name,
    check_name,
    digest,
    digest_of_list,
    expect_arrays,
    lost_array,
)
from converters.sources.orbax import side_files, structure, zarr
from converters.sources.orbax.folders import COMMIT_RECORD, MSGPACK_TREE, TREE_METADATA, process_folders
from converters.sources.orbax.msgpack import Inline
from converters.sources.orbax.stores import MANIFEST, Folder, Ocdbt, Store, current_manifest, walk
from converters.sources.orbax.structure import Path, Reference
from converters.storage import Location
from converters.support import memory
from converters.support.untrusted import parsing

# big_vision puts this between the keys in the name of an array's folder.
LEVEL_SEPARATOR = "~"
_CHUNK_FILE = re.compile(r"[0-9]+(\.[0-9]+)*")
# What lies between an array's name and a chunk's file: `/c/0` in `kernel/c/0/1`.
_CHUNK_FOLDERS = re.compile(r"(/c)?(/[0-9]+)*$")
# An export takes about this many times the size of these files in memory, before it moves any data. They are
# decoded in turn, so the larger need counts.
_GROWTH = ((TREE_METADATA, 20), (side_files.SHARDING, 4))


def read_tree(folder: Location) -> Checkpoint:
    """The tree in a folder, with what its side files say of each array."""
    tree = _Tree(folder)
    arrays = by_name(tree.arrays())
    return Checkpoint(
        arrays,
        partial(_fingerprint, folder),
        folder,
        own_folder=folder,
        notices=tuple(tree.notices),
        custom_metadata=partial(side_files.custom_metadata, folder),
    )


def read_files(files: Sequence[Location]) -> Checkpoint:
    """A tree in one msgpack file, or spread over several."""
    folder = files[0].parent
    tree = _Tree(folder, owns_folder=False)
    arrays = by_name(array for file in files for array in tree.from_msgpack(file))
    return Checkpoint(arrays, lambda: digest([(file.name, file.file()) for file in files]), folder)


def _fingerprint(folder: Location) -> str:
    """An OCDBT manifest has a random identifier, and a commit record the time. Without them, file times serve."""
    entries = folder.entries()
    if MANIFEST in entries:
        msgpack_size = entries[MSGPACK_TREE].size if MSGPACK_TREE in entries else 0
        return digest((current_manifest(folder), msgpack_size))
    record = side_files.commit_record(folder) or side_files.commit_record(folder.parent)
    if record and record.committed_at:
        # The items of one step share its record.
        item = "" if COMMIT_RECORD in entries else folder.name
        return digest((record.committed_at, item))
    return digest_of_list(walk(folder))


class _Tree:
    def __init__(self, folder: Location, owns_folder: bool = True) -> None:
        self.notices: list[str] = []
        self._folder = folder
        self._entries = folder.entries() if owns_folder else {}
        self._files = Folder(folder)
        self._side_stores: dict[str, Store] = {}
        # Models repeat a few shapes thousands of times.
        self._formats: dict[bytes, zarr.Format] = {}
        self._is_dense = False
        for name, factor in _GROWTH:
            if name in self._entries:
                memory.expect(self._entries[name].size * factor)
        self._shardings = side_files.Shardings(folder if owns_folder else None)
        self._random_keys = side_files.random_keys(folder) if owns_folder else set()

    @cached_property
    def _store(self) -> Store:
        if MANIFEST in self._entries:
            return Ocdbt([self._folder])
        if hosts := process_folders(self._entries):
            self.notices.append(f"{self._folder / MANIFEST} is missing, so each host's own index is read instead.")
            # An absent chunk may then be a lost host's, so it never counts as zeros.
            self._is_dense = True
            return Ocdbt([self._folder / host for host in hosts])
        return self._files

    def arrays(self) -> Iterable[Array]:
        if TREE_METADATA in self._entries:
            return self._from_metadata()
        if (self._folder / MSGPACK_TREE).file():
            return self.from_msgpack(self._folder / MSGPACK_TREE)
        self.notices.append(
            f"{self._folder} has no _METADATA, so its arrays are listed from the stored keys; "
            "one that was lost whole would go unnoticed."
        )
        return self._from_keys()

    def _from_metadata(self) -> Iterator[Array]:
        metadata = structure.read_metadata(self._folder / TREE_METADATA)
        self._is_dense = metadata.is_dense
        # Without OCDBT each array's metadata is a file of its own, and a bucket serves several at once.
        map_arrays = self._folder.map if self._store is self._files else map
        yield from map_arrays(lambda path: self._zarr_array(path, Reference(".".join(path))), metadata.in_zarr)
        if not metadata.in_msgpack:
            return
        file = self._folder / MSGPACK_TREE
        found = {array.path: array for array in self.from_msgpack(file)}
        for path in metadata.in_msgpack:
            name = ".".join(path)
            damage = f"{name} is missing from {file}. Copy the checkpoint again."
            yield found.get(path) or lost_array(name, path, damage)

    def _from_keys(self) -> Iterator[Array]:
        # In the order of the keys, which leaves little to sort.
        described: dict[str, None] = {}
        with_chunks = set()
        for key in self._store:
            folder, _, file = key.rpartition("/")
            if file in zarr.METADATA_KEYS:
                described[folder] = None
            elif folder not in described and _CHUNK_FILE.fullmatch(file):
                with_chunks.add(folder)
        # Chunks that no metadata describes belong to an array that has lost it.
        undescribed = {_CHUNK_FOLDERS.sub("", folder) for folder in with_chunks if folder not in described}
        names = described | dict.fromkeys(undescribed)
        with parsing(self._folder):
            check_name(max(names, key=len, default=""))
        expect_arrays(len(names))
        for name in sorted(names):
            array = self._zarr_array(tuple(name.split(".")), Reference(name))
            # Haiku has a key that is just "~", between slashes.
            if LEVEL_SEPARATOR in name and "/" not in name:
                array = replace(array, path=tuple(name.split(LEVEL_SEPARATOR)))
            yield array

    def from_msgpack(self, file: Location) -> Iterator[Array]:
        tree = structure.read_msgpack(file)
        for path, value in tree.arrays:
            if isinstance(value, Inline):
                array = _inline_array(path, value, file)
                array = replace(array, sharding=self._shardings.get(array.name))
            else:
                array = self._zarr_array(path, value)
                if array.damage and value.may_be_string and side_files.is_string(self._folder, value.key):
                    continue
            if tree.uint16_is_bfloat16 and array.dtype == np.uint16:
                array = replace(array, dtype=dtypes.parse("bfloat16"))
            yield array

    def _zarr_array(self, path: Path, reference: Reference) -> Array:
        """An array whose metadata is lost or damaged is still listed, since it may be left out."""
        name = ".".join(path)
        self._folder.require_inside(reference.key)
        store, prefix = self._store, f"{reference.key}/" if reference.key else ""
        try:
            metadata = _zarr_metadata(store, prefix)
            if metadata is None and "/" in reference.key and store is not self._files:
                folder, _, rest = reference.key.rpartition("/")
                store, prefix = self._side_store(folder), f"{rest}/"
                metadata = _zarr_metadata(store, prefix)
            form = self._zarr_format(name, reference.zarr_metadata if metadata is None else metadata)
        except SourceError as error:
            return lost_array(name, path, str(error))
        stored = zarr.Zarr(store, prefix, form, self._is_dense, self._folder)
        sharding = self._shardings.get(name)
        return Array(name, form.shape, form.dtype, stored.chunks, path, sharding, is_state=name in self._random_keys)

    def _zarr_format(self, name: str, metadata: bytes | None) -> zarr.Format:
        if metadata is None:
            raise SourceError(
                f"{name} is missing from {self._folder}: it has no .zarray or zarr.json. "
                "Copy the checkpoint again, with its hidden files."
            )
        if metadata not in self._formats:
            with parsing(f"The zarr metadata of {name} in {self._folder}"):
                self._formats[metadata] = zarr.parse(metadata)
        return self._formats[metadata]

    def _side_store(self, folder: str) -> Store:
        """Some releases put a name with a slash into a database of its own."""
        if folder not in self._side_stores:
            root = self._folder / folder
            self._side_stores[folder] = Ocdbt([root] if (root / MANIFEST).file() else [])
        return self._side_stores[folder]


def _zarr_metadata(store: Store, prefix: str) -> bytes | None:
    metadata = store.get(prefix + ".zarray") or store.get(prefix + "zarr.json")
    if metadata is None:
        return None
    if metadata.inline is not None:
        return metadata.inline[metadata.offset : metadata.offset + metadata.size]
    metadata.location.refuse_pointer()
    return metadata.read()


def _inline_array(path: Path, inline: Inline, file: Location) -> Array:
    parts = inline.parts
    open_stream = parts[0].open if len(parts) == 1 else partial(streams.joined, parts)
    stream_memory = max(part.stream_memory for part in parts)
    chunk = Chunk(Box.whole(inline.shape), open_stream, file, stream_memory)
    return Array(".".join(path), inline.shape, inline.dtype, lambda: [chunk], path)
