"""The two ways Orbax keeps keys: as files in folders, or in an OCDBT database."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from converters.errors import SourceError
from converters.sources.orbax import ocdbt
from converters.storage import Blob, Entry, Location
from converters.support import limits
from converters.support.untrusted import malformed, parsing

MANIFEST = ocdbt.MANIFEST


class Store(Protocol):
    def get(self, key: str) -> Blob | None:
        """Raises SourceError if the key is listed but its data is not there."""

    def __iter__(self) -> Iterator[str]: ...


class Folder:
    """One file per key. Each folder is listed once, which also spares a bucket a request per chunk."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._listings: dict[str, tuple[Location, Mapping[str, Entry]]] = {}

    def _listing(self, folder: str) -> tuple[Location, Mapping[str, Entry]]:
        if folder not in self._listings:
            location = self._root / folder if folder else self._root
            self._listings[folder] = location, location.entries()
        return self._listings[folder]

    def look_up(self, key: str) -> tuple[Location, Entry | None]:
        folder, _, name = key.rpartition("/")
        location, entries = self._listing(folder)
        return location / name, entries.get(name)

    def get(self, key: str) -> Blob | None:
        location, entry = self.look_up(key)
        return None if entry is None or entry.is_folder else Blob(location, 0, entry.size)

    def __iter__(self) -> Iterator[str]:
        folders = [""]
        for count, folder in enumerate(folders):
            if folder.count("/") >= limits.NESTING or count > limits.ARRAYS:
                raise SourceError(
                    f"The folders in {self._root} nest past the limit, or links form a loop. Copy the checkpoint again."
                )
            for name, entry in sorted(self._listing(folder)[1].items()):
                key = f"{folder}/{name}" if folder else name
                if entry.is_folder:
                    folders.append(key)
                else:
                    yield key


class Ocdbt:
    """tensorstore decodes the index; the values are read straight from the data files that it points to.

    So a lost or short file shows before any data is read, and no path in the index can leave the folder.
    """

    def __init__(self, roots: Sequence[Location]) -> None:
        self._values: dict[str, tuple[_Database, bytes | str]] = {}
        for root in roots:
            database = _Database(root)
            self._values.update((key, (database, value)) for key, value in database.entries())

    def get(self, key: str) -> Blob | None:
        if key not in self._values:
            return None
        database, value = self._values[key]
        return Blob.of(value, database.manifest) if isinstance(value, bytes) else database.follow(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)


class _Database:
    def __init__(self, root: Location) -> None:
        self.manifest = root / MANIFEST
        self._files = Folder(root)
        self._located: dict[str, tuple[Location, Entry | None]] = {}

    def follow(self, reference: str) -> Blob:
        try:  # Runs once per chunk, where `parsing` would cost more than the decoding.
            file, offset, size = ocdbt.place(reference)
        except ValueError as error:
            raise malformed(self.manifest, "an invalid reference") from error
        if file not in self._located:
            self._located[file] = self._files.look_up(file)
        location, entry = self._located[file]
        location.require_size(entry, offset + size)
        return Blob(location, offset, size)

    def entries(self) -> list[ocdbt.KeyAndValue]:
        ocdbt.require_known_decoder()
        with parsing(f"The index under {self.manifest}"):
            return list(ocdbt.entries(self.manifest.read(), lambda reference: self.follow(reference).read()))
