"""The local file system."""

import errno
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from converters.errors import SourceError, reason
from converters.storage.base import Entry, Location, Stream

# These say that nothing is there. Any other error says only that the disk could not tell.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


@dataclass(frozen=True)
class Local(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "Local":
        return Local(self.path.parent)

    def _child(self, relative: str) -> "Local":
        return Local(self.path / relative)

    def resolved(self) -> "Local":
        return Local(Path(os.path.realpath(self.path)))

    def entries(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self._listing() if entry}

    def unlisted(self) -> set[str]:
        return {name for name, entry in self._listing() if entry is None}

    def _listing(self) -> list[tuple[str, Entry | None]]:
        try:
            with os.scandir(self.path) as found:
                return [(item.name, _entry(item.path)) for item in found]
        except (OSError, ValueError) as error:
            if _means_absent(error):
                return []
            raise SourceError(f"Cannot list {self}: {reason(error)}.") from error

    def file(self) -> Entry | None:
        entry = _entry(self.path)
        return None if entry is None or entry.is_folder else entry

    def open(self, offset: int, size: int) -> Stream:
        return _Range(self.path, offset, size)


def _means_absent(error: OSError | ValueError) -> bool:
    """A ValueError is for a name that no file can have."""
    return isinstance(error, ValueError) or error.errno in _ABSENT


def _entry(path: str | Path) -> Entry | None:
    """Links are followed, as the Hub's cache needs. Pipes and devices, which could block a read, do not count."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        if _means_absent(error):
            return None
        raise SourceError(f"Cannot read {path}: {reason(error)}.") from error
    if stat.S_ISDIR(status.st_mode):
        return Entry(is_folder=True)
    return Entry(False, status.st_size, str(status.st_mtime_ns)) if stat.S_ISREG(status.st_mode) else None


class _Range:
    def __init__(self, path: Path, offset: int, size: int) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._at, self._end = offset, offset + size

    def read(self, size: int) -> bytes:
        data = os.pread(self._descriptor, min(size, self._end - self._at), self._at)
        self._at += len(data)
        return data

    def readinto(self, buffer: memoryview) -> int:
        count = os.preadv(self._descriptor, [buffer[: self._end - self._at]], self._at)
        self._at += count
        return count

    def close(self) -> None:
        os.close(self._descriptor)


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    """A write may be short just before the disk is full; only the next one then fails."""
    rest = memoryview(data)
    while len(rest):
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count
