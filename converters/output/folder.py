"""A destination on the local disk: built beside its place, flushed, and renamed."""

import json
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from converters.errors import ConversionError, OutputError
from converters.output.base import Record
from converters.output.checksums import crc_of
from converters.output.staging import Staging, sync
from converters.storage import Local
from converters.support.text import size_text


class Folder:
    def __init__(self, location: Local, syncs: bool) -> None:
        self.location, self._syncs = location, syncs
        self._staging = Staging(location.path)
        self.folder, self._journal = self._staging.new, self._staging.root / "journal"
        self._key, self._lock = "", threading.Lock()

    def __str__(self) -> str:
        return str(self.location)

    def held(self, wait: bool) -> AbstractContextManager[None]:
        return self._staging.held(wait)

    def contents(self) -> set[str]:
        return set(self.location.entries())

    def resume(self, key: str, nbytes: int) -> dict[str, Record]:
        self._key = key
        self._staging.begin()
        self.folder.mkdir(exist_ok=True)
        records = self._intact_files()
        for file in self.folder.iterdir():
            if file.name not in records:
                shutil.rmtree(file) if file.is_dir() else file.unlink()
        self._journal.write_text("".join(self._line(name, record) for name, record in records.items()))
        needed, disk = nbytes - sum(record["size"] for record in records.values()), shutil.disk_usage(self.folder)
        # Some network file systems report no size at all.
        if disk.total and disk.free < needed:
            raise OutputError(
                f"The export needs {size_text(needed)}, and the disk of {self} has {size_text(disk.free)} of space "
                "left. Free some, or choose another place."
            )
        return records

    def _intact_files(self) -> dict[str, Record]:
        """Each is read again: after a power cut, the journal may be ahead of the data."""
        records, present = {}, Local(self.folder).entries()
        with suppress(OSError, ValueError, TypeError, LookupError, ConversionError):
            for line in self._journal.read_bytes().splitlines():
                key, name, record = json.loads(line)
                if (
                    key == self._key
                    and name in present
                    and crc_of((Local(self.folder) / name).blob()) == record["crc32"]
                ):
                    records[name] = record
        return records

    def _line(self, name: str, record: Record) -> str:
        return json.dumps([self._key, name, record]) + "\n"

    def make_room(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def finished(self, name: str, record: Record) -> None:
        if self._syncs:
            sync(self.folder / name)
        with self._lock, self._journal.open("a") as journal:
            journal.write(self._line(name, record))

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes]) -> None:
        for name, data in small_files.items():
            (self.folder / name).write_bytes(data)
        for name in [*weights, *small_files] if self._syncs else ():
            sync(self.folder / name)
        self._staging.swap_in(self._syncs)
