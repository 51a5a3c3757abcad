"""A hidden folder beside the destination, in which one process at a time builds what is to replace it."""

import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from converters.errors import OutputError
from converters.output.base import writing

_LONGEST_NAME = 200


class Staging:
    def __init__(self, target: Path) -> None:
        name = os.fsencode(target.name)
        label = target.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
        self.target, self.root = target, target.parent / f".{label}.ckpt-convert"
        self.new, self._old, self._lock_file = self.root / "new", self.root / "old", self.root / "lock"
        self._keeps_work = True
        # Renaming the first fails, and renaming the second leaves the user's shell in a deleted folder.
        with suppress(OSError):
            if os.path.ismount(target) or target.samefile("."):
                raise OutputError(
                    f"{target} is a mount point or the current folder, which cannot be replaced in one step. "
                    f"Give a folder inside it, such as {target / 'model'}."
                )

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        with writing(self.target):
            created = [folder for folder in self.target.parents if not folder.exists()]
            lock = self._lock(wait)
            try:
                self._put_back()
                yield
            finally:
                try:
                    self._put_back()
                    self._clear()
                finally:
                    os.close(lock)
                for folder in created:
                    with suppress(OSError):
                        folder.rmdir()

    def begin(self) -> None:
        """Until now, a killed run's work was safe from a mistyped command."""
        self._keeps_work = False

    def _lock(self, wait: bool) -> int:
        """The system drops the lock when its process dies, so a killed run blocks no other."""
        while True:
            self.root.mkdir(parents=True, exist_ok=True)
            if self.root.is_symlink():
                raise OutputError(f"{self.root} is a link, where the export is to be built. Remove it.")
            try:
                lock = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:
                continue
            try:
                _take(lock, wait, self.target)
                # The holder before may have removed the file while this process waited for it.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(lock), self._lock_file.stat()):
                        return lock
            except BaseException:
                os.close(lock)
                raise
            os.close(lock)

    def _put_back(self) -> None:
        """Undoes a replacement that stopped between its two renames, or completes one that stopped after them."""
        if self._old.exists() and self.new.exists() and not self.target.exists():
            self._old.rename(self.target)
        shutil.rmtree(self._old, ignore_errors=True)

    def _clear(self) -> None:
        if not (self._keeps_work and self.new.exists()):
            shutil.rmtree(self.new, ignore_errors=True)
            for file in sorted(self.root.iterdir(), key=self._lock_file.__eq__):
                with suppress(OSError):
                    file.unlink()
            with suppress(OSError):
                self.root.rmdir()

    def swap_in(self, syncs: bool) -> None:
        if syncs:
            sync(self.new)
        if self.target.exists():
            with suppress(OSError):  # Not every file system has modes.
                shutil.copymode(self.target, self.new)
            self.target.rename(self._old)
        self.new.rename(self.target)
        if syncs:
            sync(self.target.parent)


def _take(lock: int, wait: bool, target: Path) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise OutputError(f"Another run is writing {target}. Wait for it, or choose another folder.") from None


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
