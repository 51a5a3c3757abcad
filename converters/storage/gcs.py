"""Google Cloud Storage, through google-cloud-storage. The parts of an upload are objects, which `compose` joins."""

import base64
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import google_crc32c

from converters.storage import service
from converters.storage.base import Entry
from converters.storage.parts import Part, PartReader
from converters.storage.service import Unavailable, Unsupported, Upload
from converters.support import plugins

_CONTENT_TYPE = "application/octet-stream"
# The timeout holds for each block that is sent, so a slow link needs small ones.
_BLOCK = 128 << 10


class Gcs:
    """`Service` says what each public method does."""

    # What one `compose` joins.
    most_parts = 32
    largest_copy: int | None = None

    def __init__(self, bucket: str) -> None:
        storage = plugins.require("google.cloud.storage", "cloud", "gs://")
        from google.auth.credentials import AnonymousCredentials
        from requests.adapters import HTTPAdapter

        credentials = _credentials(storage.Client.SCOPE)
        self._name = bucket
        self._is_anonymous = credentials is None
        self._once = {"retry": None, "timeout": service.SILENCE_SECONDS}
        self._copy_timeout = (service.SILENCE_SECONDS, service.COPY_SECONDS)
        with self._translated():
            client = storage.Client(project=None, credentials=credentials or AnonymousCredentials())
            self._bucket = client.bucket(bucket)
            self._endpoint = client.api_endpoint
            self._session = client._http
            for scheme in ("https://", "http://"):
                self._session.mount(scheme, HTTPAdapter(pool_maxsize=service.KEPT_CONNECTIONS))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        import requests
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.cloud.storage.exceptions import InvalidResponse
        from urllib3.exceptions import HTTPError

        try:
            yield
        except (GoogleAPICallError, InvalidResponse) as error:
            raise self._refusal(error.response) from error
        except requests.JSONDecodeError as error:
            raise OSError("the answer is not that of Cloud Storage; check the endpoint") from error
        except (requests.RequestException, HTTPError, TransportError, ConnectionError) as error:
            raise service.unreachable(error) from error
        except GoogleAuthError as error:
            kind = Unavailable if error.retryable else OSError
            raise kind(str(error)) from error
        except ValueError as error:
            raise OSError(str(error)) from error

    def _refusal(self, response: Any) -> OSError:
        try:
            explanation = str(response.json()["error"]["message"])
        except (ValueError, LookupError, TypeError):
            # A download's error is plain text.
            explanation = response.text
        how_to_sign_in = "run `gcloud auth application-default login`" if self._is_anonymous else None
        return service.refusal(response.status_code, explanation, how_to_sign_in)

    def greet(self) -> None:
        from google.api_core.exceptions import GoogleAPICallError

        with self._translated(), suppress(GoogleAPICallError):
            self._bucket.blob("-").exists(retry=None, timeout=service.GREETING_SECONDS)

    def list(self, prefix: str) -> dict[str, Entry]:
        try:
            with self._translated():
                found = self._bucket.list_blobs(prefix=prefix, delimiter="/", **self._once)
                files = {blob.name[len(prefix) :]: _entry(blob) for blob in found}
                return files | {folder[len(prefix) : -1]: Entry(True) for folder in found.prefixes}
        except FileNotFoundError as error:
            raise service.no_bucket(self._name) from error

    def stat(self, key: str) -> Entry | None:
        with self._translated():
            blob = self._bucket.get_blob(key, **self._once)
        return None if blob is None else _entry(blob)

    def read(self, key: str, offset: int, size: int) -> bytes:
        with self._translated():
            blob = self._bucket.blob(key)
            return bytes(blob.download_as_bytes(start=offset, end=offset + size - 1, checksum=None, **self._once))

    def put(self, key: str, data: PartReader, replacing: str | None) -> None:
        if not data.size:
            self._put_empty(key, replacing)
            return
        # The library's own uploads hold what they send in memory, which is too much with many parts under way.
        query = {"uploadType": "media", "name": key}
        if replacing is not None:
            query["ifGenerationMatch"] = replacing or "0"
        body = _Body(data)
        path = f"/upload/storage/v1{self._bucket.path}/o?{urlencode(query)}"
        stored = self._post(path, data=body, headers={"Content-Type": _CONTENT_TYPE})
        if stored.get("crc32c", body.crc32c) != body.crc32c:
            raise Unavailable("the service received other bytes than were sent")

    def _put_empty(self, key: str, replacing: str | None) -> None:
        """With metadata, since not every emulator takes a request without a body."""
        generation = None if replacing is None else int(replacing or 0)
        with self._translated():
            self._bucket.blob(key).upload_from_string(b"", _CONTENT_TYPE, if_generation_match=generation, **self._once)

    def _post(self, path: str, timeout: object = None, **request: Any) -> Any:
        with self._translated():
            response = self._session.post(self._endpoint + path, timeout=timeout or self._once["timeout"], **request)
            if response.ok:
                return response.json()
        raise self._refusal(response)

    def copy(self, source: str, target: str) -> None:
        original, copy = self._bucket.blob(source), self._bucket.blob(target)
        token = None
        with self._translated():
            while True:
                token, _, _ = copy.rewrite(original, token=token, retry=None, timeout=self._copy_timeout)
                if not token:
                    return

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._translated():
            self._bucket.delete_blob(key, **self._once)

    def begin_upload(self, key: str, work_prefix: str) -> Upload:
        return Upload(key, f"{work_prefix}{uuid.uuid4().hex}/")

    def put_part(self, upload: Upload, part: Part, data: PartReader) -> object:
        key = f"{upload.id}{part.number}"
        self.put(key, data, replacing=None)
        return {"name": key}

    def copy_part(self, upload: Upload, part: Part, source: str) -> object:
        raise Unsupported("Cloud Storage copies only whole objects")

    def join_parts(self, upload: Upload, parts: Sequence[object]) -> None:
        # Parts that `compose` itself deletes are not billed as soft-deleted, or as deleted early.
        request = {"sourceObjects": parts, "destination": {"contentType": _CONTENT_TYPE}, "deleteSourceObjects": True}
        self._post(f"/storage/v1{self._bucket.blob(upload.key).path}/compose", self._copy_timeout, json=request)

    def leftover_parts(self, upload: Upload) -> Sequence[str]:
        return [upload.id + name for name in self.list(upload.id)]

    def abort_upload(self, upload: Upload) -> None:
        """Has nothing to do, as every part is an object."""

    def unfinished_uploads(self, prefix: str) -> Sequence[Upload]:
        return ()


class _Body:
    """What a request sends, summed on the way. It starts afresh if the request is repeated with a new token."""

    def __init__(self, data: PartReader) -> None:
        self._data = data
        self._crc = 0

    def __len__(self) -> int:
        return self._data.size

    def __iter__(self) -> Iterator[bytes]:
        self._data.seek(0)
        self._crc = 0
        while block := self._data.read(_BLOCK):
            self._crc = google_crc32c.extend(self._crc, block)
            yield block

    @property
    def crc32c(self) -> str:
        """As the service spells it."""
        return base64.b64encode(self._crc.to_bytes(4, "big")).decode()


def _credentials(scopes: Sequence[str]) -> Any:
    """The application's default credentials, or None for anonymous access."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    if service.wants_anonymous() or os.environ.get("STORAGE_EMULATOR_HOST"):
        return None
    key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    if key_file and not os.path.exists(key_file):
        # The library's error would repeat the value, which is often the key itself.
        raise OSError("GOOGLE_APPLICATION_CREDENTIALS names no file; give it the key's path, and not the key")
    try:
        credentials, _ = google.auth.default(scopes=scopes)
    except DefaultCredentialsError as error:
        if key_file:
            raise OSError(f"GOOGLE_APPLICATION_CREDENTIALS is unusable: {error.args[0]}") from error
        return None
    return credentials


def _entry(blob: Any) -> Entry:
    return Entry(False, blob.size, str(blob.generation))
