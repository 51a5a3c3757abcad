"""Amazon S3 and services like it, through boto3."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from converters.storage import service
from converters.storage.base import Entry
from converters.storage.parts import SMALLEST, Part, PartReader
from converters.storage.service import Overtaken, Unavailable, Upload
from converters.support import plugins

# S3 asks for these to be sent again, though their status is 400 or 409.
_PASSING_CODES = ("RequestTimeout", "ConditionalRequestConflict", "OperationAborted")


class S3:
    """`Service` says what each public method does."""

    most_parts = 10_000
    largest_copy: int | None = 5 << 30

    def __init__(self, bucket: str) -> None:
        boto3 = plugins.require("boto3", "cloud", "s3://")
        self._bucket = bucket
        self._is_anonymous = True
        with self._translated():
            session = boto3.Session()
            self._is_anonymous = service.wants_anonymous() or session.get_credentials() is None
            self._s3 = self._connect(session, service.SILENCE_SECONDS)
            self._s3_for_greeting = self._connect(session, service.GREETING_SECONDS)
            self._s3_for_copies = self._connect(session, service.COPY_SECONDS)
        # Users switch checksums off for a service that lacks them.
        sends_checksums = self._s3.meta.config.request_checksum_calculation == "when_supported"
        self._checksum = {"ChecksumAlgorithm": "CRC32"} if sends_checksums else {}

    def _connect(self, session: Any, seconds: float) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config

        settings = Config(
            connect_timeout=min(seconds, service.SILENCE_SECONDS),
            read_timeout=seconds,
            retries={"mode": "standard", "total_max_attempts": 1},
            max_pool_connections=service.KEPT_CONNECTIONS,
            signature_version=UNSIGNED if self._is_anonymous else None,
        )
        return session.client("s3", config=settings)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from botocore import exceptions
        from botocore.parsers import ResponseParserError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal(error.response) from error
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            HTTPError,
        ) as error:
            raise service.unreachable(error) from error
        except ResponseParserError as error:
            raise OSError("the answer is not that of an S3 service; check the endpoint") from error
        except (exceptions.BotoCoreError, ValueError) as error:
            raise OSError(str(error)) from error

    def _refusal(self, response: dict[str, Any]) -> OSError:
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = response.get("Error", {}).get("Code") or ""
        message = response.get("Error", {}).get("Message") or ""
        if code == "NoSuchBucket":
            return service.no_bucket(self._bucket)
        # For an answer without a body, boto3 repeats the status as the code.
        explanation = ": ".join(text for text in (code, message) if text and text != str(status))
        how_to_sign_in = "set AWS_PROFILE, or run `aws configure`" if self._is_anonymous else None
        error = service.refusal(status, explanation, how_to_sign_in)
        return Unavailable(str(error)) if code in _PASSING_CODES else error

    def greet(self) -> None:
        with self._translated(), suppress(self._s3.exceptions.ClientError):
            self._s3_for_greeting.head_bucket(Bucket=self._bucket)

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
            return Entry(False, found["ContentLength"], found.get("ETag", ""))
        return None

    def read(self, key: str, offset: int, size: int) -> bytes:
        with self._translated():
            answer = self._s3.get_object(Bucket=self._bucket, Key=key, Range=_range(offset, size))
            return bytes(answer["Body"].read())

    def put(self, key: str, data: PartReader, replacing: str | None) -> None:
        if replacing is None:
            self._put(key, data)
        elif not replacing:
            self._put(key, data, IfNoneMatch="*")
        else:
            try:
                self._put(key, data, IfMatch=replacing)
            except Overtaken:
                # Ceph, and so DigitalOcean Spaces, gives an ETag in quotes but matches it only without them.
                data.seek(0)
                self._put(key, data, IfMatch=replacing.strip('"'))

    def _put(self, key: str, data: PartReader, **condition: str) -> None:
        with self._translated():
            self._s3.put_object(Bucket=self._bucket, Key=key, Body=data, **condition)

    def copy(self, source: str, target: str) -> None:
        with self._translated():
            self._s3_for_copies.copy_object(Bucket=self._bucket, Key=target, CopySource=self._object(source))

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._translated():
            self._s3.delete_object(Bucket=self._bucket, Key=key)

    def begin_upload(self, key: str, work_prefix: str) -> Upload:
        with self._translated():
            answer = self._s3.create_multipart_upload(Bucket=self._bucket, Key=key, **self._checksum)
        return Upload(key, answer["UploadId"])

    def put_part(self, upload: Upload, part: Part, data: PartReader) -> object:
        with self._translated():
            answer = self._s3.upload_part(**self._upload(upload), PartNumber=part.number, Body=data, **self._checksum)
        return self._stored_part(part, answer)

    def copy_part(self, upload: Upload, part: Part, source: str) -> object:
        # S3 takes a range only of a source that is larger than a part.
        is_whole = part.offset == 0 and part.size < SMALLEST
        span = {} if is_whole else {"CopySourceRange": _range(part.offset, part.size)}
        with self._translated():
            answer = self._s3_for_copies.upload_part_copy(
                **self._upload(upload), PartNumber=part.number, CopySource=self._object(source), **span
            )
        return self._stored_part(part, answer["CopyPartResult"])

    def _stored_part(self, part: Part, answer: dict[str, Any]) -> dict[str, Any]:
        stored = {"PartNumber": part.number, "ETag": answer["ETag"]}
        if self._checksum and "ChecksumCRC32" in answer:
            stored["ChecksumCRC32"] = answer["ChecksumCRC32"]
        return stored

    def join_parts(self, upload: Upload, parts: Sequence[object]) -> None:
        with self._translated():
            self._s3_for_copies.complete_multipart_upload(**self._upload(upload), MultipartUpload={"Parts": parts})

    def leftover_parts(self, upload: Upload) -> Sequence[str]:
        return ()

    def abort_upload(self, upload: Upload) -> None:
        with suppress(FileNotFoundError), self._translated():
            self._s3.abort_multipart_upload(**self._upload(upload))

    def unfinished_uploads(self, prefix: str) -> Sequence[Upload]:
        # S3 Express takes no prefix but a folder's.
        with self._translated():
            pages = self._s3.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket, Prefix=prefix)
            return [Upload(found["Key"], found["UploadId"]) for page in pages for found in page.get("Uploads", ())]

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": key}

    def _upload(self, upload: Upload) -> dict[str, str]:
        return self._object(upload.key) | {"UploadId": upload.id}


def _range(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"
