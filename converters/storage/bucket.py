"""gs:// and s3:// locations."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeVar

from converters.errors import SourceError, UsageError, reason
from converters.storage import ranges
from converters.storage.base import Entry, Location, Pieces, Stream, stays_inside
from converters.storage.client import SMALL_REQUESTS_AT_ONCE, Client
from converters.storage.gcs import Gcs
from converters.storage.s3 import S3
from converters.storage.tasks import in_parallel

T = TypeVar("T")
R = TypeVar("R")

_SETTINGS = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "CKPT_CONVERT_")


@lru_cache(maxsize=8)
def _connect(scheme: str, bucket: str, _settings: tuple[tuple[str, str], ...]) -> Client:
    service = S3(bucket) if scheme == "s3" else Gcs(bucket)
    return Client(service, f"{scheme}://{bucket}")


# A child must not talk over its parent's connections, or wait for a lock that one of the parent's threads held.
os.register_at_fork(after_in_child=_connect.cache_clear)


@dataclass(frozen=True)
class InBucket(Location):
    scheme: str
    bucket: str
    key: str
    # The variables that configure the clients, so that a notebook can change them between calls.
    settings: tuple[tuple[str, str], ...]
    # The key in the user's URL, from which this location was reached.
    given_key: str = field(compare=False)

    is_remote = True
    single_request_bytes = ranges.RANGE

    @classmethod
    def parse(cls, url: str) -> "InBucket":
        scheme, _, rest = url.partition(":/")
        scheme = {"gcs": "gs"}.get(scheme.lower(), scheme.lower())
        # pathlib turns gs://bucket into gs:/bucket.
        bucket, *keys = [part for part in rest.split("/") if part not in ("", ".")] or [""]
        if scheme not in ("gs", "s3") or not bucket or "@" in bucket or not stays_inside("/".join(keys)):
            raise UsageError("A URL must look like gs://bucket/path or s3://bucket/path.")
        key = "/".join(keys)
        settings = tuple((name, value) for name, value in os.environ.items() if name.startswith(_SETTINGS))
        return cls(scheme, bucket, key, settings, given_key=key)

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
        return _as_prefix(self.key)

    @property
    def parent(self) -> "InBucket":
        return replace(self, key=self.key.rpartition("/")[0])

    def _child(self, relative: str) -> "InBucket":
        return replace(self, key=self.prefix + relative)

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
        if not self.key:
            return None
        with self._reading():
            try:
                return self.client.stat(self.key)
            except PermissionError:
                if self.key.startswith(_as_prefix(self.given_key)):
                    raise
                # Credentials may cover the user's folder alone. Then its own name and all around it count as absent.
                self.client.list(_as_prefix(self.given_key))
                return None

    def stream_memory(self, size: int) -> int:
        return ranges.stream_memory(size)

    def map(self, function: Callable[[T], R], items: Iterable[T], at_once: int | None = None) -> Iterator[R]:
        with self._reading():
            return iter(in_parallel(function, items, at_once or SMALL_REQUESTS_AT_ONCE))

    def open(self, offset: int, size: int) -> Stream:
        return Pieces(self._ranges(offset, size))

    def _ranges(self, offset: int, size: int) -> Generator[bytes, None, None]:
        with self._reading():
            yield from ranges.read(self.client, self.key, offset, size)


def _as_prefix(key: str) -> str:
    return f"{key}/" if key else ""
