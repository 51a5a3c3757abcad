"""Keeps other processes out of a hidden folder: with flock, or with a claim where the file system has none."""

import errno
import fcntl
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from converters.errors import OutputError
from converters.output.base import Busy
from converters.support.processes import is_running, this_machine

# From Lustre that is mounted without flock, NFS without its lock service, and others.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)
_RENEW_SECONDS = 20
_EXPIRY_SECONDS = 120
_POLL_SECONDS = 1


class Lock(Protocol):
    @property
    def file(self) -> Path:
        """Once this is removed, another run may start in the folder."""

    def is_held(self) -> bool: ...

    def release(self) -> None: ...


def take(folder: Path, target: Path, wait: bool) -> Lock:
    """Makes the folder if need be, and locks it or raises Busy. Messages name the `target`."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        if folder.is_symlink():
            raise OutputError(f"{folder} is a link, where the export is to be built. Remove it.")
        try:
            return _take_once(folder, wait)
        except FileNotFoundError:
            continue  # The holder before has just cleaned up.
        except BlockingIOError:
            if not wait:
                raise Busy(f"Another run is writing {target}. Wait for it, or choose another folder.") from None
            time.sleep(_POLL_SECONDS)


def _take_once(folder: Path, wait: bool) -> Lock:
    try:
        return _Flock(folder / "lock", wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    return _Claim(folder)


class _Flock:
    """The system unlocks it if the process dies, so it is never stale."""

    def __init__(self, file: Path, wait: bool) -> None:
        self.file = file
        self._descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            # The holder before may have removed the file while this process waited for it.
            if not os.path.samestat(os.fstat(self._descriptor), file.stat()):
                raise FileNotFoundError(file)
        except BaseException:
            self.release()
            raise

    def is_held(self) -> bool:
        return True

    def release(self) -> None:
        os.close(self._descriptor)


class _Claim:
    """A file that its holder keeps touching. A run takes over from a dead one by making the file of the next number.

    Only one process can make a file, so of several that find the same dead claim, one wins.
    """

    def __init__(self, folder: Path) -> None:
        latest = _latest_claim(folder)
        if latest and _is_alive(folder / f"claim.{latest}"):
            raise BlockingIOError
        self._number = latest + 1
        self.file = folder / f"claim.{self._number}"
        self._holder = f"{this_machine()} {os.getpid()}"
        try:
            with self.file.open("x") as file:
                file.write(self._holder)
        except FileExistsError:
            raise BlockingIOError from None
        self._released = threading.Event()
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            with suppress(OSError):
                os.utime(self.file)

    def is_held(self) -> bool:
        try:
            return self.file.read_text() == self._holder and _latest_claim(self.file.parent) == self._number
        except FileNotFoundError:
            return False

    def release(self) -> None:
        self._released.set()
        with suppress(OSError):
            if self.is_held():
                self.file.unlink()


def _latest_claim(folder: Path) -> int:
    """The highest number among the claims, or 0."""
    numbers = [file.suffix.removeprefix(".") for file in folder.glob("claim.*")]
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def _is_alive(claim: Path) -> bool:
    machine, _, pid = claim.read_text().rpartition(" ")
    if machine == this_machine() and pid.isdecimal() and not is_running(int(pid)):
        return False
    return time.time() - claim.stat().st_mtime < _EXPIRY_SECONDS
