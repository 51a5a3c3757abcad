"""A bucket's requests: sent again through an outage, several at a time, and open to interruption at any moment."""

import copy
import io
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from converters.storage import parts
from converters.storage.base import Entry
from converters.storage.parts import Part, PartReader
from converters.storage.retry import Retries
from converters.storage.service import Service, Unavailable, Unsupported, Upload
from converters.storage.tasks import Task, in_parallel
from converters.support import stopping

R = TypeVar("R")

# For reads, and as many again for uploads. A connection idles while it waits for an answer, so it takes more than 16
# to get what 16 can carry.
CONNECTIONS = 32
SMALL_REQUESTS_AT_ONCE = 16
# How long a run that is ending may spend on tidying up, since the service may be the reason why it ends.
TIDYING_SECONDS = 2


class Client:
    """Every failure is an OSError whose text names the cause."""

    def __init__(self, service: Service, bucket_url: str) -> None:
        self._service = service
        self._retries = Retries(bucket_url)
        # Small requests, such as the lease's, never queue behind these.
        self._reading = threading.Semaphore(CONNECTIONS)
        self._sending = threading.Semaphore(CONNECTIONS)
        self._guard: Callable[[], None] = lambda: None
        self._require_an_answer()

    def guarded(self, guard: Callable[[], None]) -> "Client":
        """The same client, which calls `guard` before each attempt. A request may have waited long since its start."""
        guarded = copy.copy(self)
        guarded._guard = guard
        return guarded

    def _require_an_answer(self) -> None:
        """Fails within seconds, after two tries. Only a service that has answered once is waited for."""
        with suppress(Unavailable):
            return Task(self._service.greet).result()
        try:
            return Task(self._service.greet).result()
        except Unavailable as error:
            raise ConnectionError(f"{error}; check the network and the endpoint") from error

    def _start(self, request: Callable[[], R], connection: AbstractContextManager[object] | None = None) -> Task[R]:
        def attempt() -> R:
            with connection or nullcontext():
                stopping.check()
                self._guard()
                return request()

        return Task(partial(self._retries.run, attempt))

    def _send(self, request: Callable[[], R], connection: AbstractContextManager[object] | None = None) -> R:
        stopping.check()
        return self._start(request, connection).result()

    def list(self, prefix: str) -> dict[str, Entry]:
        """One level, by the names after the prefix."""
        return self._send(partial(self._service.list, prefix))

    def stat(self, key: str) -> Entry | None:
        try:
            return self._send(partial(self._service.stat, key))
        except (Unavailable, InterruptedError):
            raise
        except OSError:
            # Here S3 never explains a refusal, and it refuses an absent key to those who may not list the whole bucket.
            folder, slash, name = key.rpartition("/")
            entry = self.list(folder + slash).get(name)
            return None if entry is None or entry.is_folder else entry

    def start_reading(self, key: str, offset: int, size: int) -> Task[bytes]:
        return self._start(partial(self._service.read, key, offset, size), self._reading)

    def read(self, key: str, offset: int, size: int) -> bytes:
        """A small read, which does not queue behind the large ones."""
        return self._send(partial(self._service.read, key, offset, size))

    def put(self, key: str, data: bytes, replacing: str | None = None) -> None:
        """`replacing` is the version that must be there, or "" if none may be."""
        self._send(lambda: self._service.put(key, PartReader(io.BytesIO(data), 0, len(data)), replacing))

    def delete(self, key: str) -> None:
        self._send(partial(self._service.delete, key))

    def delete_all(self, keys: Iterable[str]) -> None:
        """In no fixed order."""
        in_parallel(self.delete, keys, SMALL_REQUESTS_AT_ONCE)

    def upload(self, key: str, file: Path, work_prefix: str) -> None:
        """Sends a file, a large one in parts. A killed process may leave parts under `work_prefix`."""
        size = file.stat().st_size

        def put_whole() -> None:
            with file.open("rb") as data:
                self._service.put(key, PartReader(data, 0, size), replacing=None)

        def put_part(upload: Upload, part: Part) -> object:
            with file.open("rb") as data:
                return self._service.put_part(upload, part, PartReader(data, part.offset, part.size))

        if size <= parts.SMALLEST:
            self._send(put_whole, self._sending)
        else:
            self._assemble(key, size, work_prefix, put_part)

    def is_copied_in_parts(self, size: int) -> bool:
        """Only what is too large for one request is, since not every service can copy parts."""
        largest = self._service.largest_copy
        return largest is not None and size > largest

    def copy(self, source: str, target: str, size: int) -> None:
        """Has the service copy an object, whose bytes never come here."""
        if self.is_copied_in_parts(size):
            self.copy_in_parts(source, target, size)
        else:
            self._send(partial(self._service.copy, source, target))

    def copy_in_parts(self, source: str, target: str, size: int) -> None:
        self._assemble(target, size, "", lambda upload, part: self._service.copy_part(upload, part, source))

    def _assemble(self, key: str, size: int, work_prefix: str, fill: Callable[[Upload, Part], object]) -> None:
        """Makes an object from parts, each of which `fill` stores."""
        upload = self._send(partial(self._service.begin_upload, key, work_prefix))

        def send_part(part: Part) -> object:
            return self._send(partial(fill, upload, part), self._sending)

        try:
            filled = in_parallel(send_part, parts.cut(size, CONNECTIONS, self._service.most_parts), CONNECTIONS)
            self._join(upload, filled, size)
        except BaseException:
            with suppress(OSError), stopping.after(TIDYING_SECONDS):
                self._send(partial(self._service.abort_upload, upload))
                self._delete_leftover_parts(upload)
            raise
        self._delete_leftover_parts(upload)

    def _join(self, upload: Upload, filled: Iterable[object], size: int) -> None:
        before = self.stat(upload.key)
        try:
            self._send(partial(self._service.join_parts, upload, tuple(filled)))
        except FileNotFoundError:
            # An attempt whose answer was lost may have used the parts up.
            after = self.stat(upload.key)
            if after is None or after == before or after.size != size:
                raise

    def _delete_leftover_parts(self, upload: Upload) -> None:
        self.delete_all(self._send(partial(self._service.leftover_parts, upload)))

    def abandon_uploads(self, prefix: str, is_ours: Callable[[str], bool]) -> None:
        """Drops the unlisted parts that a killed process left below a folder, for the keys that `is_ours` accepts."""
        # Credentials for one prefix seldom allow this, and the export does not depend on it.
        with suppress(PermissionError, Unsupported):
            for upload in self._send(partial(self._service.unfinished_uploads, prefix)):
                if is_ours(upload.key):
                    self._send(partial(self._service.abort_upload, upload))
