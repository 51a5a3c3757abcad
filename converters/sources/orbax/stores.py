"""The two ways Orbax keeps keys: as files in folders, or in an OCDBT database. Either may hold millions."""

import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from converters.errors import SourceError
from converters.sources.orbax import ocdbt
from converters.storage import Blob, Entry, Location
from converters.support import limits, memory
from converters.support.untrusted import parsing

MANIFEST = ocdbt.MANIFEST

# A listed file's key and size, without the key's characters.
_BYTES_PER_FILE = 150
# What sorting an index takes for each key.
_SORTING_BYTES = 80
# Decoding a node takes about this many times its stored size.
_NODE_GROWTH = 5


class Store(Protocol):
    def get(self, key: str) -> Blob | None:
        """Raises SourceError if the key is listed but its data is not there."""

    def __iter__(self) -> Iterator[str]: ...


class Folder:
    """One file per key. Each folder is listed once, which also spares a bucket a request per chunk."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._listed_folders: set[str] = set()
        self._sizes: dict[str, int] = {}

    def get(self, key: str) -> Blob | None:
        location = self._root / key
        folder, slash, _ = key.rpartition("/")
        if folder + slash not in self._listed_folders:
            self._list(folder + slash, location.parent)
        size = self._sizes.get(key)
        return None if size is None else Blob(location, 0, size)

    def _list(self, key_prefix: str, folder: Location) -> None:
        entries = folder.entries()
        memory.require(len(entries) * (_BYTES_PER_FILE + len(key_prefix)))
        self._sizes.update({key_prefix + name: entry.size for name, entry in entries.items() if not entry.is_folder})
        self._listed_folders.add(key_prefix)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in walk(self._root))


def walk(root: Location) -> Iterator[tuple[str, Entry]]:
    """Every file below a folder, by its relative path."""
    folders = [""]
    for count, folder in enumerate(folders):
        if folder.count("/") >= limits.NESTING or count > limits.ARRAYS:
            raise SourceError(
                f"The folders in {root} nest past the limit, or links form a loop. Copy the checkpoint again."
            )
        location = root / folder if folder else root
        for name, entry in sorted(location.entries().items()):
            key = f"{folder}/{name}" if folder else name
            if entry.is_folder:
                folders.append(key)
            else:
                yield key, entry


def current_manifest(root: Location) -> bytes:
    """The manifest that lists a database's latest version."""
    manifest = (root / MANIFEST).read()
    with parsing(f"The index under {root / MANIFEST}"):
        if not ocdbt.is_numbered(manifest):
            return manifest
    latest = ocdbt.latest_numbered(root.entries())
    if latest is None:
        raise SourceError(
            f"The files manifest.<number> are missing beside {root / MANIFEST}. Copy or download the checkpoint again."
        )
    return (root / latest).read()


class _Holder(Protocol):
    """What a value lies in."""

    def blob(self, offset: int, size: int) -> Blob: ...


@dataclass(frozen=True, slots=True)
class _InlineValues:
    """The small values of one node, which lie in the index itself."""

    data: memoryview
    manifest: Location

    def blob(self, offset: int, size: int) -> Blob:
        return Blob(self.manifest, 0, size, self.data[offset : offset + size].tobytes())


@dataclass(slots=True)
class _DataFile:
    """Is looked up only once a value in it is wanted, so that a lost one harms nothing else."""

    root: Location
    listings: Folder
    path: str
    _whole: Blob | None = None

    def blob(self, offset: int, size: int) -> Blob:
        whole = self._whole = self._whole or self.listings.get(self.path)
        if whole is None or whole.size < offset + size:
            entry = Entry(is_folder=False, size=whole.size) if whole else None
            (self.root / self.path).require_size(entry, offset + size)
        assert whole
        return Blob(whole.location, offset, size)


class Ocdbt:
    """The index is kept as columns. The values are read straight from the data files that it points to.

    So a lost or short file shows before any data is read, and no path in the index can leave the folder.
    """

    def __init__(self, roots: Sequence[Location]) -> None:
        self._keys: list[str] = []
        self._holders: list[_Holder] = []
        self._offsets = array.array("Q")
        self._sizes = array.array("Q")
        for root in roots:
            manifest = current_manifest(root)
            with parsing(f"The index under {root / MANIFEST}"):
                self._add_database(_Database(root), manifest)
        memory.require(len(self._keys) * _SORTING_BYTES)
        # Of equal keys, the last database's comes last.
        self._rows = array.array("Q", sorted(range(len(self._keys)), key=self._keys.__getitem__))
        self._keys.sort()

    def _add_database(self, database: "_Database", manifest: bytes) -> None:
        for leaf in database.leaves(manifest):
            inline = _InlineValues(leaf.inline, database.root / MANIFEST)
            self._keys += leaf.keys
            self._holders += [inline if file is None else database.data_file(file.path) for file in leaf.files]
            self._offsets.extend(leaf.offsets)
            self._sizes.extend(leaf.sizes)

    def get(self, key: str) -> Blob | None:
        position = bisect_right(self._keys, key) - 1
        if position < 0 or self._keys[position] != key:
            return None
        row = self._rows[position]
        return self._holders[row].blob(self._offsets[row], self._sizes[row])

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)


class _Database:
    def __init__(self, root: Location) -> None:
        self.root = root
        self._listings = Folder(root)
        self._data_files: dict[str, _DataFile] = {}

    def data_file(self, path: str) -> _DataFile:
        if path not in self._data_files:
            self._data_files[path] = _DataFile(self.root, self._listings, path)
        return self._data_files[path]

    def leaves(self, manifest: bytes) -> Iterator[ocdbt.Leaf]:
        top = ocdbt.root(manifest)
        pending = [top] if top else []
        seen = set()
        while pending:
            node = pending.pop()
            if (node.file.path, node.offset) in seen:
                raise ValueError("the index has a loop")
            seen.add((node.file.path, node.offset))
            record = self.data_file(node.file.path).blob(node.offset, node.size)
            memory.expect(record.size * _NODE_GROWTH)
            decoded = ocdbt.decode_node(node, record.read())
            if isinstance(decoded, ocdbt.Leaf):
                yield decoded
            else:
                pending += reversed(decoded)
