"""Amazon S3 and services like it, through boto3."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from converters.storage import client
from converters.storage.base import Entry
from converters.support import plugins

_ATTEMPTS = 5


class S3:
    def __init__(self, bucket: str) -> None:
        boto3 = plugins.require("boto3", "cloud", "s3://")
        from boto3.s3.transfer import TransferConfig
        from botocore import UNSIGNED
        from botocore.config import Config

        self._bucket, self._is_anonymous = bucket, True
        self._transfers = TransferConfig(
            multipart_threshold=client.UPLOAD_PART, multipart_chunksize=client.UPLOAD_PART, max_concurrency=4
        )
        with self._translated():
            session = boto3.Session()
            self._is_anonymous = client.wants_anonymous() or session.get_credentials() is None

            def connect(attempts: int, read_seconds: int) -> Any:
                settings = Config(
                    connect_timeout=client.CONNECT_SECONDS,
                    read_timeout=read_seconds,
                    retries={"mode": "standard", "total_max_attempts": attempts},
                    max_pool_connections=client.CONNECTIONS,
                    signature_version=UNSIGNED if self._is_anonymous else None,
                )
                return session.client("s3", config=settings)

            self._s3 = connect(_ATTEMPTS, client.READ_SECONDS)
            # Any answer will do, even a refusal: what counts is that one comes.
            with suppress(self._s3.exceptions.ClientError):
                connect(2, client.FIRST_READ_SECONDS).head_bucket(Bucket=bucket)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore import exceptions

        try:
            yield
        except (exceptions.ClientError, Boto3Error) as error:
            response = getattr(error, "response", None) or getattr(error.__context__, "response", {})
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            code = response.get("Error", {}).get("Code")
            if status in (401, 403):
                raise client.denied(self._is_anonymous, "set AWS_PROFILE, or run `aws configure`") from error
            if code == "NoSuchBucket":
                raise client.no_bucket(self._bucket) from error
            kind = {404: FileNotFoundError, 409: client.Overtaken, 412: client.Overtaken}.get(status, OSError)
            raise kind(f"the service answered {status} {code}") from error
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise client.unreachable(error) from error
        except (exceptions.BotoCoreError, ValueError) as error:
            raise OSError(str(error)) from error

    def list(self, prefix: str) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        with self._translated():
            paginator = self._s3.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                for file in page.get("Contents", ()):
                    entries[file["Key"][len(prefix) :]] = Entry(False, file["Size"], file["ETag"])
                for folder in page.get("CommonPrefixes", ()):
                    entries[folder["Prefix"][len(prefix) : -1]] = Entry(is_folder=True)
        return entries

    def stat(self, key: str) -> Entry | None:
        with suppress(FileNotFoundError), self._translated():
            found = self._s3.head_object(Bucket=self._bucket, Key=key)
            return Entry(False, found["ContentLength"], found["ETag"])
        return None

    def read(self, key: str, offset: int, size: int) -> bytes:
        from botocore.exceptions import BotoCoreError

        def request() -> Any:
            span = f"bytes={offset}-{offset + size - 1}"
            return self._s3.get_object(Bucket=self._bucket, Key=key, Range=span)["Body"]

        with self._translated():
            # boto3 retries a request, but not a body that breaks off.
            for _ in range(_ATTEMPTS - 1):
                body = request()
                with suppress(BotoCoreError):
                    return bytes(body.read())
            return bytes(request().read())

    def put(self, key: str, data: bytes, replacing: str | None = None) -> str:
        condition = {} if replacing is None else {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        with self._translated():
            return str(self._s3.put_object(Bucket=self._bucket, Key=key, Body=data, **condition)["ETag"])

    def upload(self, key: str, file: Path, check: Callable[[], None]) -> None:
        with self._translated():
            self._s3.upload_file(str(file), self._bucket, key, Callback=lambda _: check(), Config=self._transfers)

    def copy(self, source: str, target: str) -> None:
        with self._translated():
            self._s3.copy({"Bucket": self._bucket, "Key": source}, self._bucket, target)

    def delete(self, key: str) -> None:
        with self._translated():
            self._s3.delete_object(Bucket=self._bucket, Key=key)

    def abandon_uploads(self, prefix: str) -> None:
        with suppress(PermissionError), self._translated():
            for upload in self._s3.list_multipart_uploads(Bucket=self._bucket, Prefix=prefix).get("Uploads", ()):
                self._s3.abort_multipart_upload(Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"])
