"""Lists the arrays of one saved tree."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from converters.core import dtypes
from converters.core.boxes import Box
from converters.errors import SourceError
from converters.sources import streams
from converters.sources.base import Array, Checkpoint, Chunk, by_name, digest, lost_array
from converters.sources.orbax import msgpack, side_files, zarr
from converters.sources.orbax.stores import MANIFEST, Folder, Ocdbt, Store
from converters.storage import Blob, Location
from converters.support.untrusted import json_object, parsing

COMMIT_RECORD = "_CHECKPOINT_METADATA"
MARKERS = ("_METADATA", MANIFEST, "checkpoint", "_sharding", COMMIT_RECORD)

_WITHOUT_NUMBERS = {"string", "None", "Dict", "List", "Tuple", "NamedTuple"}
_PLACEHOLDERS = ("PLACEHOLDER://", "AGGREGATED://")
_GDA_PLACEHOLDER = "//GDAPlaceholder:"
_CHUNK, _CHUNK_FOLDERS = re.compile(r"[0-9]+(\.[0-9]+)*"), re.compile(r"(/c)?(/[0-9]+)*$")
_FOLDERS_PROBED = 8

Path = tuple[str, ...]


def process_folders(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.startswith("ocdbt.process_"))


def is_tree(folder: Location) -> bool:
    entries = folder.entries()
    if "_METADATA" in entries or MANIFEST in entries or process_folders(entries):
        return True
    if "checkpoint" in entries and msgpack.is_msgpack(folder / "checkpoint"):
        return True
    folders = sorted(name for name, entry in entries.items() if entry.is_folder)[:_FOLDERS_PROBED]
    return any((folder / name / key).file() for name in folders for key in zarr.METADATA_KEYS)


def commit_record(folder: Location) -> dict[str, Any]:
    """The record of the step that this folder is, or is an item of."""
    for file in (folder / COMMIT_RECORD, folder.parent / COMMIT_RECORD):
        # A record that cannot be read says nothing, and the other signs decide.
        with suppress(SourceError, ValueError, RecursionError):
            if entry := file.file():
                return json_object(Blob(file, 0, entry.size).read())
    return {}


def read_tree(folder: Location) -> Checkpoint:
    tree = _Tree(folder)
    with parsing(folder):
        arrays = by_name(tree.arrays())
    shardings, keys = side_files.shardings(folder, arrays), side_files.random_keys(folder)
    for name in arrays.keys() & (shardings.keys() | keys):
        arrays[name] = replace(arrays[name], sharding=shardings.get(name), is_state=name in keys)
    return Checkpoint(arrays, lambda: _Tree(folder).fingerprint(), folder, folder, notices=tuple(tree.notices))


def read_files(files: Sequence[Location]) -> Checkpoint:
    """A tree in one msgpack file, or spread over several."""
    tree = _Tree(files[0].parent, plain=True)
    with parsing(files[0]):
        arrays = by_name(array for file in files for array in tree.from_msgpack(file))
    return Checkpoint(arrays, lambda: digest([(file.name, file.file()) for file in files]), files[0].parent)


class _Tree:
    def __init__(self, folder: Location, plain: bool = False) -> None:
        self.folder, self.notices = folder, list[str]()
        self._entries = {} if plain else folder.entries()
        self._files = Folder(folder)
        self._side_stores: dict[str, Store] = {}
        self._is_dense = False

    @cached_property
    def _store(self) -> Store:
        if MANIFEST in self._entries:
            return Ocdbt([self.folder])
        if hosts := process_folders(self._entries):
            self.notices.append(f"{self.folder / MANIFEST} is missing, so each host's own index is read instead.")
            self._is_dense = True
            return Ocdbt([self.folder / host for host in hosts])
        return self._files

    def fingerprint(self) -> str:
        # An OCDBT manifest has a random identifier, and a commit record the time. Without them, file times serve.
        if MANIFEST in self._entries:
            return digest(((self.folder / MANIFEST).read(), self._entries.get("checkpoint", (0, 0))[1]))
        if stamp := commit_record(self.folder).get("commit_timestamp_nsecs"):
            return digest((stamp, self.folder.name if COMMIT_RECORD not in self._entries else ""))
        with parsing(self.folder):
            return digest([(key, self._files.look_up(key)[1]) for key in self._files])

    def arrays(self) -> Iterable[Array]:
        if "_METADATA" in self._entries:
            return self._from_metadata(self.folder / "_METADATA")
        if (self.folder / "checkpoint").file():
            return self.from_msgpack(self.folder / "checkpoint")
        self.notices.append(
            f"{self.folder} has no _METADATA, so its arrays are listed from the stored keys; "
            "one that was lost whole would go unnoticed."
        )
        return self._from_keys()

    def _from_metadata(self, file: Location) -> Iterator[Array]:
        with parsing(file):
            metadata = json_object(file.read())
            leaves = [
                (tuple(str(key["key"]) for key in entry["key_metadata"]), entry["value_metadata"])
                for entry in metadata["tree_metadata"].values()
                if entry["value_metadata"]["value_type"] not in _WITHOUT_NUMBERS
            ]
        self._is_dense = bool(metadata.get("store_array_data_equal_to_fill_value"))
        outside = [path for path, value in leaves if not value.get("skip_deserialize")]
        # Without OCDBT, each array's metadata is a file of its own.
        spread = self.folder.map if self._store is self._files else map
        yield from spread(lambda path: self._stored(path, ".".join(path)), outside)
        for path in (path for path, value in leaves if value.get("skip_deserialize")):
            lost = f"{'.'.join(path)} is missing from {self.folder}/checkpoint. Copy the checkpoint again."
            yield self._aggregated.get(path) or lost_array(".".join(path), path, lost)

    @cached_property
    def _aggregated(self) -> dict[Path, Array]:
        return {array.path: array for array in self.from_msgpack(self.folder / "checkpoint")}

    def _from_keys(self) -> Iterator[Array]:
        keys = [key.rpartition("/") for key in self._store]
        names = {name for name, _, leaf in keys if leaf in zarr.METADATA_KEYS}
        # Chunks that no metadata describes belong to an array that has lost it.
        names |= {
            _CHUNK_FOLDERS.sub("", name) for name, _, leaf in keys if _CHUNK.fullmatch(leaf) and name not in names
        }
        return (self._stored(tuple(name.split(".")), name) for name in sorted(names))

    def from_msgpack(self, file: Location) -> Iterator[Array]:
        tree = msgpack.scan(file)
        is_t5x_2 = isinstance(tree, dict) and tree.get("version") == 2 and "optimizer" in tree
        for path, leaf in _leaves(tree, ()):
            array = self._leaf(file, path, leaf)
            if array and is_t5x_2 and array.dtype == np.uint16:
                array = replace(array, dtype=dtypes.parse("bfloat16"))
            if array:
                yield array

    def _leaf(self, file: Location, path: Path, leaf: Any) -> Array | None:
        if isinstance(leaf, bool | int | float | complex):
            value = np.array(leaf)
            leaf = msgpack.Inline((), value.dtype, (Blob.of(value.tobytes(), file),))
        if isinstance(leaf, msgpack.Inline):
            opener = leaf.parts[0].open if len(leaf.parts) == 1 else partial(streams.joined, leaf.parts)
            chunk = Chunk(Box.whole(leaf.shape), opener, file, max(part.stream_memory for part in leaf.parts))
            return Array(".".join(path), leaf.shape, leaf.dtype, lambda: [chunk], path)
        if isinstance(leaf, dict):
            # Only the relative path counts: the store that T5X recorded may be a bucket that never existed.
            key = leaf.get("path") or leaf["kvstore"]["path"]
            return self._stored(path, key.rstrip("/").rpartition("/")[2] if key[0] == "/" else key.rstrip("/"), leaf)
        if isinstance(leaf, str) and leaf.startswith(_GDA_PLACEHOLDER):
            return self._stored(path, f"{file.name}_gda/{leaf.removeprefix(_GDA_PLACEHOLDER)}")
        if isinstance(leaf, str) and leaf.startswith(_PLACEHOLDERS):
            key = leaf.partition("://")[2]
            array = self._stored(path, key)
            return None if array.damage and side_files.is_string(self.folder, key) else array
        return None

    def _stored(self, path: Path, key: str, spec: dict[str, Any] | None = None) -> Array:
        name = ".".join(path)
        self.folder / key  # Refuses a name that leaves the folder.
        store, prefix = self._store, f"{key}/" if key else ""
        try:
            blob = _metadata(store, prefix)
            if blob is None and "/" in key and store is not self._files:
                store, prefix = self._side_store(key)
                blob = _metadata(store, prefix)
            if blob is None and spec is None:
                raise SourceError(
                    f"{name} is missing from {self.folder}: it has no .zarray or zarr.json. "
                    "Copy the checkpoint again, with its hidden files."
                )
            with parsing(f"The zarr metadata of {name} in {self.folder}"):
                if blob and blob.inline is None:
                    blob.location.refuse_pointer()
                form = zarr.parse(blob.read() if blob else _metadata_from_spec(spec or {}))
        except SourceError as error:
            return lost_array(name, path, str(error))
        return Array(
            name, form.shape, form.dtype, zarr.Zarr(store, prefix, form, self._is_dense, self.folder).chunks, path
        )

    def _side_store(self, key: str) -> tuple[Store, str]:
        """Some releases put a name with a slash into a database of its own."""
        folder, _, rest = key.rpartition("/")
        if folder not in self._side_stores:
            root = self.folder / folder
            self._side_stores[folder] = Ocdbt([root] if (root / MANIFEST).file() else [])
        return self._side_stores[folder], f"{rest}/"


def _metadata(store: Store, prefix: str) -> Blob | None:
    return store.get(prefix + ".zarray") or store.get(prefix + "zarr.json")


def _metadata_from_spec(spec: dict[str, Any]) -> bytes:
    defaults = {"dtype": spec.get("dtype"), "order": "C", "fill_value": None, "filters": None, "zarr_format": 2}
    return json.dumps(defaults | spec["metadata"]).encode()


def _leaves(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    is_spec = isinstance(node, dict) and node.get("driver") == "zarr" and "kvstore" in node
    if type(node) in (dict, list) and not is_spec:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, (*path, str(key)))
    else:
        yield path, node
