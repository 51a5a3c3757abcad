"""A destination in a bucket. Each file is built on the local disk, uploaded when it is full, and deleted.

Buckets have no rename, so the files that make a folder loadable go last. An earlier export stays whole until all new
weights have been uploaded beside it; the service then copies them into place.
"""

import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from converters.errors import ConversionError, OutputError, SourceError, reason
from converters.output import manifest
from converters.output.base import Record, writing
from converters.output.lease import Lease
from converters.output.staging import Staging
from converters.storage.bucket import InBucket
from converters.support.untrusted import json_object, parsing

_WORK = ".ckpt-convert"
# In the work folder, NAME.claim says that NAME beside it is an unfinished run's, and NAME.done that it is uploaded.
_CLAIM, _DONE, _LEASE, _PROBE = ".claim", ".done", "lease", "probe"
_WAITING_FILES = 2


class Bucket:
    def __init__(self, location: InBucket) -> None:
        self.location, self._work = location, location / _WORK
        with writing(location):
            self._client = location.client
            self._client.list(location.prefix)
        digest = hashlib.sha256(str(location).encode()).hexdigest()[:16]
        # A fixed name, so that a rerun clears what a killed run left on the disk.
        self._scratch = Staging(Path(tempfile.gettempdir(), f"{os.getuid()}-{digest}"))
        self.folder = self._scratch.new
        self._lease = Lease(self._work / _LEASE, location)
        self._key, self._upload_to = "", location
        self._places: dict[str, InBucket] = {}
        self._uploads: list[Future[None]] = []
        self._uploader, self._stopped = ThreadPoolExecutor(1, "ckpt-convert-upload"), threading.Event()
        self._undoes_work = False

    def __str__(self) -> str:
        return str(self.location)

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        with writing(self):
            self._lease.acquire(wait)
            try:
                with self._scratch.held(wait):
                    self._scratch.begin()
                    try:
                        with writing(self):
                            yield
                    finally:
                        self.stop()
                        self._uploader.shutdown(cancel_futures=True)
            finally:
                with suppress(OSError, ConversionError):
                    if self._undoes_work:
                        self._remove_claimed(keep=set())
                        self._clear_work()
                self._lease.release()

    def stop(self) -> None:
        self._stopped.set()

    def _marked(self, suffix: str) -> set[str]:
        return {name.removesuffix(suffix) for name in self._work.entries() if name.endswith(suffix)} - {""}

    def _claimed(self) -> set[str]:
        """The manifest is written last and deleted first, so claims beside it were merely not cleared."""
        return set() if (self.location / manifest.NAME).file() else self._marked(_CLAIM)

    def contents(self) -> set[str]:
        return self.location.entries().keys() - {_WORK} - self._claimed()

    def resume(self, key: str, nbytes: int) -> dict[str, Record]:
        self._key = key
        if self.contents():
            self._upload_to = self._work
            # A service that refuses to copy or delete must do so before the earlier export is touched.
            self._client.copy((self._work / _LEASE).key, (self._work / _PROBE).key)
            self._client.delete((self._work / _PROBE).key)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)
        self._client.abandon_uploads(self._work.prefix)
        records = {}
        for name in self._marked(_DONE):
            with suppress(SourceError), parsing(name):
                done = json_object((self._work / f"{name}{_DONE}").read())
                place = (self._work if done["is_beside"] else self.location) / name
                if done["key"] == key and (entry := place.file()) and entry.version == done["version"]:
                    records[name], self._places[name] = done["record"], place
        self._undoes_work = not records
        self._remove_claimed(keep={name for name, place in self._places.items() if place.parent == self.location})
        return records

    def _remove_claimed(self, keep: set[str]) -> None:
        self._lease.confirm()
        for name in _loadable_first(self._claimed() - keep):
            self._client.abandon_uploads((self.location / name).key)
            self._client.delete((self.location / name).key)

    def _claim(self, name: str) -> None:
        self._client.put((self._work / f"{name}{_CLAIM}").key, b"")

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise InterruptedError("stopped")

    def _wait_for_uploads(self, allowed: int) -> None:
        while True:
            self._check_running()
            uploads = list(self._uploads)
            if sum(not upload.done() or bool(upload.result()) for upload in uploads) <= allowed:
                return
            self._stopped.wait(0.02)

    def make_room(self) -> None:
        self._wait_for_uploads(allowed=_WAITING_FILES - 1)

    def finished(self, name: str, record: Record) -> None:
        self._uploads.append(self._uploader.submit(self._upload, name, record))

    def _upload(self, name: str, record: Record) -> None:
        self._lease.confirm()
        place, is_beside = self._upload_to / name, self._upload_to == self._work
        if not is_beside:
            self._claim(name)
        self._client.upload(place.key, self.folder / name, self._check_running)
        entry = self._client.stat(place.key)
        if entry is None or entry.size != record["size"]:
            raise OutputError(f"{place} did not arrive whole. Run the export again.")
        done = {"key": self._key, "is_beside": is_beside, "version": entry.version, "record": record}
        self._client.put((self._work / f"{name}{_DONE}").key, json.dumps(done).encode())
        self._places[name] = place
        (self.folder / name).unlink()

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes]) -> None:
        self._wait_for_uploads(allowed=0)
        self._lease.confirm()
        earlier = self.contents()
        for name in {*earlier, *weights, *small_files} - self._marked(_CLAIM):
            self._claim(name)
        # From here on a rerun can only go forwards, so a failure keeps the uploads for it.
        self._undoes_work &= not earlier
        try:
            for name in _loadable_first(earlier):
                self._client.delete((self.location / name).key)
            for name in weights:
                if self._places[name] != self.location / name:
                    self._client.copy(self._places[name].key, (self.location / name).key)
            for name, data in small_files.items():
                self._client.put((self.location / name).key, data)
        except OSError as error:
            if self._undoes_work:
                raise
            raise OutputError(
                f"Cannot finish {self}: {reason(error)}. An earlier export there may no longer be whole. "
                "The new weights are uploaded, and the same command puts them in place."
            ) from error
        self._undoes_work = False
        # The export is whole, whether or not this works.
        with suppress(OSError, ConversionError):
            self._clear_work()

    def _clear_work(self) -> None:
        for name in self._work.entries().keys() - {_LEASE}:
            self._client.delete((self._work / name).key)


def _loadable_first(names: set[str]) -> list[str]:
    """The config and the index are JSON too."""
    return sorted(names, key=lambda name: (name != manifest.NAME, not name.endswith(".json"), name))
