"""A destination on the local disk: built beside its place, flushed, and renamed."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager

from converters.errors import OutputError, SourceError
from converters.output import names
from converters.output.checksums import crc_of
from converters.output.entries import FileEntry
from converters.output.journal import Journal
from converters.output.staging import Staging, sync
from converters.storage import Local
from converters.support.text import size_text


class Folder:
    """`Destination` says what each public method does."""

    # Set by `resume`.
    _journal: Journal

    def __init__(self, location: Local, syncs: bool) -> None:
        self.location = location
        self._syncs = syncs
        self._staging = Staging(location.path)
        self.folder = self._staging.new

    def __str__(self) -> str:
        return str(self.location)

    def held(self, wait: bool) -> AbstractContextManager[None]:
        return self._staging.held(wait)

    def contents(self, expected: Collection[str]) -> set[str]:
        return set(names.listing(self.location, expected))

    def resume(self, key: str, nbytes: int) -> dict[str, FileEntry]:
        self._staging.begin()
        self.folder.mkdir(exist_ok=True)
        self._journal = Journal(self._staging.root / "journal", key)
        intact = {name: entry for name, entry in self._journal.read().items() if self._is_intact(name, entry)}
        self._remove_all_but(intact)
        self._journal.start_with(intact)
        self._require_space(nbytes - sum(entry.size for entry in intact.values()))
        return intact

    def _is_intact(self, name: str, entry: FileEntry) -> bool:
        """Whether a file still has its checksum. After a power cut, the journal may be ahead of the data."""
        try:
            return crc_of((Local(self.folder) / name).blob()) == entry.crc32
        except SourceError:
            return False

    def _remove_all_but(self, kept: Collection[str]) -> None:
        for name, entry in names.listing(Local(self.folder), kept).items():
            if entry.is_folder:
                shutil.rmtree(self.folder / name)
            elif name not in kept:
                (self.folder / name).unlink()

    def _require_space(self, needed: int) -> None:
        disk = shutil.disk_usage(self.folder)
        # Some network file systems report no size at all.
        if disk.total and disk.free < needed:
            raise OutputError(
                f"The export needs {size_text(needed)}, and the disk of {self} has {size_text(disk.free)} of space "
                "left. Free some, or choose another place."
            )

    def make_room(self) -> None:
        """Never waits, as every file stays on this disk."""

    def stop(self) -> None:
        """Has no wait to end."""

    def finished(self, name: str, entry: FileEntry) -> None:
        if self._syncs:
            sync(self.folder / name)
        self._journal.add(name, entry)

    def flush(self) -> None:
        """Has nothing to wait for, as `finished` stores a file before it returns."""

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes], earlier: Collection[str]) -> None:
        for name, data in small_files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        if self._syncs:
            files = [*weights, *small_files]
            for name in [*files, *names.subfolders(files)]:
                sync(self.folder / name)
        # The earlier files go with their folder.
        self._staging.swap_in(self._syncs)
