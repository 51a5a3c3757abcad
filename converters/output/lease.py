"""One run's claim on a folder in a bucket: an object that is written conditionally, and renewed while the run lives."""

import json
import os
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

from converters.errors import OutputError, SourceError
from converters.output.base import Busy
from converters.storage.bucket import InBucket
from converters.storage.service import Overtaken
from converters.support import stopping
from converters.support.processes import is_running, this_machine
from converters.support.untrusted import json_object, parsing

_RENEW_SECONDS = 20
_EXPIRY_SECONDS = 120
_POLL_SECONDS = 1
_MOST_BYTES = 4096
# A race can fail a condition once or twice with no trace in the object. More than that is the service's doing.
_MOST_FALSE_REFUSALS = 3


@dataclass(frozen=True)
class _Holder:
    """What the object says about the run that wrote it."""

    token: str
    machine: str
    pid: int
    # When it was last renewed, in seconds since 1970.
    time: int

    @classmethod
    def decode(cls, data: bytes) -> "_Holder | None":
        """None for an object that no run can have written."""
        with suppress(SourceError), parsing("the lease"):
            fields = json_object(data)
            return cls(str(fields["token"]), str(fields["machine"]), int(fields["pid"]), int(fields["time"]))
        return None

    def is_alive(self) -> bool:
        if self.machine == this_machine() and not is_running(self.pid):
            return False
        return abs(int(time.time()) - self.time) < _EXPIRY_SECONDS


class _Stored(NamedTuple):
    # Empty if there is no object.
    version: str
    holder: _Holder | None


class Lease:
    def __init__(self, file: InBucket, target: InBucket) -> None:
        self._file = file
        self._target = target
        self._token = uuid.uuid4().hex
        self._is_lost = False
        self._may_be_written = False
        self._false_refusals = 0
        # The time in this run's last write that is known to have arrived.
        self._renewed_at = 0
        self._released = threading.Event()
        self._renewal = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self, wait: bool) -> None:
        while not self._try_to_acquire():
            if not wait:
                raise Busy(
                    f"Another run is writing {self._target}. Wait for it; "
                    f"if it was killed, its claim ends within {_EXPIRY_SECONDS} seconds."
                )
            stopping.sleep(_POLL_SECONDS)
        self._renewal.start()

    def confirm(self) -> None:
        """Raises unless this run has held the lease all along. Called before each change to the folder."""
        if not self._is_ours(self._read()):
            self._is_lost = True
        if self._is_lost:
            raise OutputError(f"Another run has taken over {self._target} while this one was stalled.")

    def confirm_if_in_doubt(self) -> None:
        """As `confirm`, but makes no request while the lease is too fresh for another run to take."""
        is_held = self._renewal.is_alive()
        if self._is_lost or (is_held and time.time() - self._renewed_at >= _EXPIRY_SECONDS / 2):
            self.confirm()

    def release(self) -> None:
        """May be called even if `acquire` failed, since an interrupted write may have arrived."""
        self._released.set()
        if self._renewal.is_alive():
            self._renewal.join()
        if self._may_be_written:
            with suppress(OSError, OutputError):
                self.confirm()
                self._file.client.delete(self._file.key)

    def _try_to_acquire(self) -> bool:
        before = self._read()
        if before.holder and not self._is_ours(before) and before.holder.is_alive():
            return False
        self._may_be_written = True
        try:
            self._write(replacing=before.version)
        except Overtaken:
            return self._is_ours_though_refused(before)
        except FileNotFoundError:
            if before.version:
                # The lease that was to be replaced has been released meanwhile.
                return False
            raise
        # Not every service honours the condition.
        return self._is_ours(self._read())

    def _is_ours_though_refused(self, before: _Stored) -> bool:
        """A write that was sent twice is refused because of itself. Raises if the service refuses for no reason."""
        after = self._read()
        if after.version != before.version:
            return self._is_ours(after)
        self._false_refusals += 1
        if self._false_refusals >= _MOST_FALSE_REFUSALS:
            raise OSError("the service refuses conditional writes whose condition holds, and the lease needs them")
        return self._try_to_acquire()

    def _keep_renewing(self) -> None:
        """A lease that has expired in an outage is still this run's, unless another has taken it since."""
        while not self._released.wait(_RENEW_SECONDS) and not self._is_lost:
            with suppress(OSError):
                self._renew()

    def _renew(self) -> None:
        # A write that came through only after a long wait would carry a time that has expired.
        deadline = time.monotonic() + _EXPIRY_SECONDS / 2
        with stopping.when(lambda: self._released.is_set() or time.monotonic() > deadline):
            stored = self._read()
            if self._is_ours(stored):
                self._write(replacing=stored.version)
            else:
                self._is_lost = True

    def _is_ours(self, stored: _Stored) -> bool:
        return stored.holder is not None and stored.holder.token == self._token

    def _read(self) -> _Stored:
        client, key = self._file.client, self._file.key
        entry = client.stat(key)
        if entry is None:
            return _Stored("", None)
        data = b""
        if entry.size:
            # It may have been released since the line above.
            with suppress(FileNotFoundError):
                data = client.read(key, 0, min(entry.size, _MOST_BYTES))
        return _Stored(entry.version, _Holder.decode(data))

    def _write(self, replacing: str) -> None:
        holder = _Holder(self._token, this_machine(), os.getpid(), int(time.time()))
        self._file.client.put(self._file.key, json.dumps(asdict(holder)).encode(), replacing=replacing)
        self._renewed_at = holder.time
