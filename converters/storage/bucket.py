"""gs:// and s3:// locations, read in ranges."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeVar

from converters.errors import SourceError, UsageError, reason
from converters.storage.base import Entry, Location, Pieces, Stream, stays_inside
from converters.storage.client import Client

T = TypeVar("T")
R = TypeVar("R")

_PART, _PARTS_AHEAD, _REQUESTS = 2 << 20, 3, 16
_SETTINGS = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "CKPT_CONVERT_")


@lru_cache(maxsize=8)
def _connect(scheme: str, bucket: str, _settings: tuple[tuple[str, str], ...]) -> Client:
    from converters.storage.gcs import Gcs
    from converters.storage.s3 import S3

    return S3(bucket) if scheme == "s3" else Gcs(bucket)


@cache
def _requests() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS, "ckpt-convert-read")


@dataclass(frozen=True)
class InBucket(Location):
    scheme: str
    bucket: str
    key: str
    # The variables that configure the clients, so that a notebook can change them between calls.
    settings: tuple[tuple[str, str], ...]

    is_remote = True

    @classmethod
    def parse(cls, url: str) -> "InBucket":
        scheme, _, rest = url.partition(":/")
        scheme = {"gcs": "gs"}.get(scheme.lower(), scheme.lower())
        # pathlib turns gs://bucket into gs:/bucket.
        bucket, *keys = [part for part in rest.split("/") if part not in ("", ".")] or [""]
        if scheme not in ("gs", "s3") or not bucket or "@" in bucket or not stays_inside("/".join(keys)):
            raise UsageError("A URL must look like gs://bucket/path or s3://bucket/path.")
        return cls(scheme, bucket, "/".join(keys), tuple(i for i in os.environ.items() if i[0].startswith(_SETTINGS)))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __repr__(self) -> str:
        return str(self)

    @property
    def client(self) -> Client:
        return _connect(self.scheme, self.bucket, self.settings)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2] or self.bucket

    @property
    def prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def parent(self) -> "InBucket":
        return InBucket(self.scheme, self.bucket, self.key.rpartition("/")[0], self.settings)

    def _child(self, relative: str) -> "InBucket":
        return InBucket(self.scheme, self.bucket, self.prefix + relative, self.settings)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"Cannot read {self}: {reason(error)}.") from error

    def entries(self) -> dict[str, Entry]:
        with self._reading():
            # Consoles and file-system adapters mark a folder with an empty object.
            listing = self.client.list(self.prefix).items()
            return {
                name: entry for name, entry in listing if name not in ("", ".", "..") and not name.endswith("_$folder$")
            }

    def file(self) -> Entry | None:
        with self._reading():
            return self.client.stat(self.key) if self.key else None

    def stream_memory(self, size: int) -> int:
        return 2 * min(size, _PART * _PARTS_AHEAD)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        with ThreadPoolExecutor(_REQUESTS) as pool:
            yield from pool.map(function, items)

    def open(self, offset: int, size: int) -> Stream:
        return Pieces(self._parts(offset, offset + size))

    def _parts(self, start: int, end: int) -> Generator[bytes, None, None]:
        def fetch(at: int) -> bytes:
            data = self.client.read(self.key, at, min(_PART, end - at))
            if len(data) != min(_PART, end - at):
                raise OSError("the service sent other bytes than were asked for")
            return data

        ahead: deque[Future[bytes]] = deque()
        try:
            with self._reading():
                for at in range(start, end, _PART):
                    ahead.append(_requests().submit(fetch, at))
                    if len(ahead) == _PARTS_AHEAD:
                        yield ahead.popleft().result()
                while ahead:
                    yield ahead.popleft().result()
        finally:
            for request in ahead:
                request.cancel()
