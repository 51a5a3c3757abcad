"""A destination on the local disk: built beside its place, flushed, and renamed."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from converters.errors import ConversionError, SourceError
from converters.output import names, probe
from converters.output.base import Kept, Resumption
from converters.output.checksums import crc_of
from converters.output.entries import FileEntry
from converters.output.journal import Journal
from converters.output.staging import Staging, sync
from converters.storage import Local


class Folder:
    """`Destination` says what each public method does."""

    # Set by `resume`.
    _journal: Journal

    def __init__(self, location: Local, syncs: bool) -> None:
        self.location = location
        self._syncs = syncs
        self._staging = Staging(location.path)
        self.folder = self._staging.new
        # The files in `folder` that a rerun can use.
        self._finished: dict[str, FileEntry] = {}

    def __str__(self) -> str:
        return str(self.location)

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        with self._staging.held(wait):
            probe.require_capable(self._staging.root, self.location.path)
            try:
                yield
            finally:
                if self.kept():
                    self._staging.keep()
                    with suppress(OSError, ConversionError):
                        self._remove_all_but(self._finished)

    def discard(self) -> None:
        self._finished = {}

    def kept(self) -> Kept | None:
        # Publishing takes the folder away.
        if not self._finished or not os.path.exists(self.folder):
            return None
        nbytes = sum(entry.size for entry in self._finished.values())
        return Kept(Local(self._staging.root), len(self._finished), nbytes)

    def contents(self, expected: Collection[str]) -> set[str]:
        present = set(names.listing(self.location, expected)) | self.location.unlisted()
        for subfolder in names.subfolders(expected):
            present |= {f"{subfolder}/{name}" for name in (self.location / subfolder).unlisted()}
        return present

    def resume(self, key: str) -> Resumption:
        self._journal = Journal(self._staging.root / "journal", key)
        recorded = self._journal.read()
        # They count as finished while they are checked, which is long enough to be interrupted.
        self._finished = recorded.finished
        self._staging.begin()
        self.folder.mkdir(exist_ok=True)
        self._finished = {name: entry for name, entry in self._finished.items() if self._is_intact(name, entry)}
        self._remove_all_but(self._finished)
        self._journal.start_with(self._finished)
        return Resumption(dict(self._finished), recorded.discarded)

    def _is_intact(self, name: str, entry: FileEntry) -> bool:
        """Whether a file still has its checksum. After a power cut, the journal may be ahead of the data."""
        try:
            return crc_of((Local(self.folder) / name).blob()) == entry.crc32
        except SourceError:
            return False

    def _remove_all_but(self, kept: Collection[str]) -> None:
        self._staging.require_held()
        for name, entry in names.listing(Local(self.folder), kept).items():
            if entry.is_folder:
                shutil.rmtree(self.folder / name)
            elif name not in kept:
                (self.folder / name).unlink()

    def make_room(self) -> None:
        """Never waits, as every file stays on this disk."""

    def stop(self) -> None:
        """Has no wait to end."""

    def finished(self, name: str, entry: FileEntry) -> None:
        if self._syncs:
            sync(self.folder / name)
        self.arrived(name, entry)

    def place_for(self, name: str) -> Local:
        return Local(self.folder / name)

    def arrived(self, name: str, entry: FileEntry) -> None:
        self._staging.require_held()
        self._journal.add(name, entry)
        self._finished[name] = entry

    def drop(self, name: str) -> None:
        del self._finished[name]
        (self.folder / name).unlink()

    def flush(self) -> None:
        """Has nothing to wait for, as `finished` stores a file before it returns."""

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes], earlier: Collection[str]) -> None:
        self._remove_all_but(set(weights))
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
