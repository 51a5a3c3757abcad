"""A hidden folder beside the destination, in which one process at a time builds what is to replace it."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from converters.errors import OutputError
from converters.output import locks
from converters.output.base import writing

_LONGEST_NAME = 200


class Staging:
    # Set by `held`.
    _lock: locks.Lock

    def __init__(self, target: Path) -> None:
        _require_renamable(target)
        self.target = target
        self.root = target.parent / _hidden_name(target.name)
        # What is being built.
        self.new = self.root / "new"
        # Where the target lies for a moment while it is replaced.
        self._old = self.root / "old"
        self._keeps_work = True

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        """Keeps other processes out. On leaving, removes the hidden folder and the empty parents made for it."""
        with writing(self.target):
            created = [folder for folder in self.target.parents if not folder.exists()]
            self._lock = locks.take(self.root, self.target, wait)
            try:
                self._put_back()
                yield
            finally:
                try:
                    if self._lock.is_held():
                        self._put_back()
                        self._clear()
                finally:
                    self._lock.release()
                for folder in created:
                    with suppress(OSError):
                        folder.rmdir()

    def begin(self) -> None:
        """Makes the work in `new` this run's to remove. Until now, a killed run's was safe from a mistyped command."""
        self._keeps_work = False

    def keep(self) -> None:
        """Lets the hidden folder stay when it is no longer held, for a later run."""
        self._keeps_work = True

    def require_held(self) -> None:
        """Without flock, another run takes over from one that has stood still for minutes."""
        if not self._lock.is_held():
            raise OutputError(f"Another run has taken over {self.target} while this one was stalled.")

    def _put_back(self) -> None:
        """Undoes a replacement that stopped between its two renames, or completes one that stopped after them."""
        if self._old.exists() and self.new.exists() and not self.target.exists():
            self._old.rename(self.target)
        shutil.rmtree(self._old, ignore_errors=True)

    def _clear(self) -> None:
        """Removes the hidden folder, unless it holds work that is kept."""
        if self._keeps_work and self.new.exists():
            return
        shutil.rmtree(self.new, ignore_errors=True)
        others = [file for file in self.root.iterdir() if file != self._lock.file]
        # Once the lock file is gone, another run may start here.
        for file in [*others, self._lock.file]:
            with suppress(OSError):
                file.unlink()
        with suppress(OSError):
            self.root.rmdir()

    def swap_in(self, syncs: bool) -> None:
        """Renames `new` to the target, after moving aside what is there."""
        self.require_held()
        if syncs:
            sync(self.new)
        if self.target.exists():
            with suppress(OSError):  # Not every file system has modes.
                shutil.copymode(self.target, self.new)
            self.target.rename(self._old)
        self.new.rename(self.target)
        if syncs:
            sync(self.target.parent)


def _hidden_name(name: str) -> str:
    """The staging folder's name. A long one is hashed, since file systems limit a name's length."""
    encoded = os.fsencode(name)
    label = name if len(encoded) <= _LONGEST_NAME else hashlib.sha256(encoded).hexdigest()
    return f".{label}.ckpt-convert"


def _require_renamable(target: Path) -> None:
    """Refuses a device, a mount point, and the current folder, where the user's shell would be lost."""
    with suppress(OSError):
        if target.exists() and not target.is_dir() and not target.is_file():
            raise OutputError(f"{target} is a device or a pipe. Give a folder's name that is still free.")
        if os.path.ismount(target) or target.samefile("."):
            raise OutputError(
                f"{target} is a mount point or the current folder, which cannot be replaced in one step. "
                f"Give a folder inside it, such as {target / 'model'}."
            )


def sync(path: Path) -> None:
    """Flushes a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
