"""Google Cloud Storage, through google-cloud-storage."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from converters.storage import client
from converters.storage.base import Entry
from converters.support import plugins

_RETRY_SECONDS = 30


class Gcs:
    def __init__(self, bucket: str) -> None:
        storage = plugins.require("google.cloud.storage", "cloud", "gs://")
        import google.auth
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.credentials import AnonymousCredentials
        from google.auth.exceptions import DefaultCredentialsError
        from requests.adapters import HTTPAdapter

        credentials: Any = None
        if not client.wants_anonymous() and not os.environ.get("STORAGE_EMULATOR_HOST"):
            try:
                credentials, _ = google.auth.default(scopes=storage.Client.SCOPE)
            except DefaultCredentialsError as error:
                if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                    raise OSError(f"GOOGLE_APPLICATION_CREDENTIALS is unusable: {error.args[0]}") from error
        self._name, self._is_anonymous = bucket, credentials is None
        # The client's own wait is two minutes, which looks like a hang.
        retry = storage.retry.DEFAULT_RETRY.with_timeout(_RETRY_SECONDS).with_delay(initial=0.25, maximum=4)
        self._patience = {"retry": retry, "timeout": (client.CONNECT_SECONDS, client.READ_SECONDS)}
        with self._translated():
            service = storage.Client(project=None, credentials=credentials or AnonymousCredentials())
            for scheme in ("https://", "http://"):
                service._http.mount(scheme, HTTPAdapter(pool_maxsize=client.CONNECTIONS))
            self._bucket = service.bucket(bucket)
            # Any answer will do, even a refusal: what counts is that one comes.
            with suppress(GoogleAPICallError):
                self._bucket.blob("-").exists(retry=None, timeout=(client.CONNECT_SECONDS, client.FIRST_READ_SECONDS))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        import requests
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

        try:
            try:
                yield
            except exceptions.RetryError as error:
                raise error.cause from None
        except (exceptions.GoogleAPICallError, InvalidResponse) as error:
            status = error.response.status_code if isinstance(error, InvalidResponse) else error.code
            if status in (401, 403):
                raise client.denied(self._is_anonymous, "run `gcloud auth application-default login`") from error
            kind = {404: FileNotFoundError, 412: client.Overtaken}.get(status or 0, OSError)
            raise kind(f"the service answered {int(status or 0)}") from error
        except requests.RequestException as error:
            raise client.unreachable(error) from error
        except (GoogleAuthError, DataCorruption, ValueError) as error:
            raise OSError(str(error)) from error

    def list(self, prefix: str) -> dict[str, Entry]:
        try:
            with self._translated():
                found = self._bucket.list_blobs(prefix=prefix, delimiter="/", **self._patience)
                files = {blob.name[len(prefix) :]: _entry(blob) for blob in found}
                return files | {folder[len(prefix) : -1]: Entry(True) for folder in found.prefixes}
        except FileNotFoundError as error:
            raise client.no_bucket(self._name) from error

    def stat(self, key: str) -> Entry | None:
        with self._translated():
            blob = self._bucket.get_blob(key, **self._patience)
        return blob and _entry(blob)

    def read(self, key: str, offset: int, size: int) -> bytes:
        with self._translated():
            blob = self._bucket.blob(key)
            return bytes(blob.download_as_bytes(start=offset, end=offset + size - 1, checksum=None, **self._patience))

    def put(self, key: str, data: bytes, replacing: str | None = None) -> str:
        with self._translated():
            blob, generation = self._bucket.blob(key), None if replacing is None else int(replacing or 0)
            blob.upload_from_string(data, "application/octet-stream", if_generation_match=generation, **self._patience)
            return str(blob.generation)

    def upload(self, key: str, file: Path, check: Callable[[], None]) -> None:
        class Checked(io.FileIO):
            def read(self, size: int | None = -1, /) -> bytes:
                check()
                return super().read(size)

        with Checked(file) as data, self._translated():
            blob = self._bucket.blob(key, chunk_size=client.UPLOAD_PART)
            blob.upload_from_file(data, size=file.stat().st_size, **self._patience)

    def copy(self, source: str, target: str) -> None:
        with self._translated():
            original, copy, token = self._bucket.blob(source), self._bucket.blob(target), None
            while token := copy.rewrite(original, token=token, **self._patience)[0]:
                pass

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._translated():
            self._bucket.delete_blob(key, **self._patience)

    def abandon_uploads(self, prefix: str) -> None:
        """An unfinished upload costs nothing here, and expires by itself."""


def _entry(blob: Any) -> Entry:
    return Entry(False, blob.size, str(blob.generation))
