"""One run's claim on a folder in a bucket: an object that is written conditionally, and renewed while the run lives."""

import hashlib
import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from converters.errors import OutputError
from converters.storage.bucket import InBucket
from converters.storage.client import Overtaken
from converters.support.untrusted import json_object

_RENEW_SECONDS, _EXPIRY_SECONDS, _POLL_SECONDS = 20, 120, 1


class Lease:
    def __init__(self, file: InBucket, target: InBucket) -> None:
        self._file, self._target = file, target
        self._token, self._version = uuid.uuid4().hex, ""
        self._released, self._is_lost = threading.Event(), False
        self._renewal = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self, wait: bool) -> None:
        while not self._try():
            if not wait:
                raise OutputError(
                    f"Another run is writing {self._target}. Wait for it; "
                    f"if it was killed, its claim ends within {_EXPIRY_SECONDS} seconds."
                )
            time.sleep(_POLL_SECONDS)
        self._renewal.start()

    def _try(self) -> bool:
        self._version, holder = self._read()
        if holder.get("token") != self._token and _is_alive(holder):
            return False
        # A lease that is to be replaced may have been released meanwhile.
        with suppress(Overtaken, FileNotFoundError) if self._version else suppress(Overtaken):
            self._write()
            # Not every service honours the condition.
            return self._read()[1].get("token") == self._token
        return False

    def _read(self) -> tuple[str, dict[str, Any]]:
        client, key = self._file.client, self._file.key
        entry = client.stat(key)
        with suppress(ValueError, RecursionError, FileNotFoundError):
            if entry and entry.size:
                return entry.version, json_object(client.read(key, 0, min(entry.size, 4096)))
        return entry.version if entry else "", {}

    def _write(self) -> None:
        holder = {"token": self._token, "machine": _machine(), "pid": os.getpid(), "time": int(time.time())}
        self._version = self._file.client.put(self._file.key, json.dumps(holder).encode(), replacing=self._version)

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_SECONDS) and not self._is_lost:
            with suppress(OSError):
                self._renew()

    def _renew(self) -> None:
        self._version, holder = self._read()
        self._is_lost |= holder.get("token") != self._token
        if not self._is_lost:
            self._write()

    def confirm(self) -> None:
        """Called before each change to the folder."""
        self._is_lost |= self._read()[1].get("token") != self._token
        if self._is_lost:
            raise OutputError(f"Another run has taken over {self._target} while this one was stalled.")

    def release(self) -> None:
        self._released.set()
        self._renewal.join()
        with suppress(OSError, OutputError):
            self.confirm()
            self._file.client.delete(self._file.key)


def _machine() -> str:
    """Tells whether a process number means anything here, without publishing the host's name."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(f"{socket.gethostname()} {uuid.getnode()} {namespace}".encode()).hexdigest()[:16]


def _is_alive(holder: dict[str, Any]) -> bool:
    try:
        if holder["machine"] == _machine():
            with suppress(PermissionError):
                os.kill(holder["pid"], 0)
        return bool(abs(time.time() - holder["time"]) < _EXPIRY_SECONDS)
    except (ProcessLookupError, KeyError, TypeError, OverflowError):
        return False
