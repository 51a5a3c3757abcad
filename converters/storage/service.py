"""What an object store must do. Each call is one attempt, and fails with an OSError that names the cause."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from converters.storage.base import Entry
from converters.storage.parts import Part, PartReader

# Before the first answer, a silent endpoint is more likely wrong than busy.
GREETING_SECONDS = 4
# How long a request may go without moving a byte. The HTTP libraries send under their timeout for connecting, so that
# one must be as long.
SILENCE_SECONDS = 30
# A service may be silent while it copies or joins gigabytes.
COPY_SECONDS = 300
# Enough for the ranges, the parts and the small requests that may be under way together.
KEPT_CONNECTIONS = 96

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LONGEST_EXPLANATION = 200


class Unavailable(ConnectionError):
    """A failure that may pass, so that the request is worth sending again."""


class Overtaken(OSError):
    """A conditional write found another version than it expected."""


class Unsupported(OSError):
    """The service does not implement the request."""


class Upload(NamedTuple):
    """An object that is being put together from parts."""

    key: str
    # S3's name for the upload, or on GCS the prefix of the parts' keys.
    id: str


class Service(Protocol):
    most_parts: int
    # A larger object must be copied in parts. None if there is no such limit.
    largest_copy: int | None

    def greet(self) -> None:
        """Raises unless the endpoint answers within seconds. Any answer will do, even a refusal."""

    def list(self, prefix: str) -> dict[str, Entry]:
        """One level, by the names after the prefix, in any order."""

    def stat(self, key: str) -> Entry | None: ...

    def read(self, key: str, offset: int, size: int) -> bytes: ...

    def put(self, key: str, data: PartReader, replacing: str | None) -> None:
        """`replacing` is the version that must be there, or "" if none may be."""

    def copy(self, source: str, target: str) -> None: ...

    def delete(self, key: str) -> None:
        """An object that is already gone is no failure."""

    def begin_upload(self, key: str, work_prefix: str) -> Upload:
        """A service whose parts are objects keeps them under `work_prefix`."""

    def put_part(self, upload: Upload, part: Part, data: PartReader) -> object:
        """Gives what `join_parts` must be told of this part."""

    def copy_part(self, upload: Upload, part: Part, source: str) -> object:
        """As `put_part`, with the same bytes of another object."""

    def join_parts(self, upload: Upload, parts: Sequence[object]) -> None: ...

    def leftover_parts(self, upload: Upload) -> Sequence[str]:
        """The keys of the parts that are still stored as objects."""

    def abort_upload(self, upload: Upload) -> None:
        """Drops the parts that are not stored as objects."""

    def unfinished_uploads(self, prefix: str) -> Sequence[Upload]:
        """Those below a folder whose parts no listing shows, though they are billed."""


def wants_anonymous() -> bool:
    return os.environ.get("CKPT_CONVERT_ANONYMOUS", "").lower() not in ("", "0", "false", "no")


def refusal(status: int, explanation: str, how_to_sign_in: str | None) -> OSError:
    """The error for an HTTP status, with the service's own words. `how_to_sign_in` is for a client that has not."""
    words = " ".join(explanation.split())[:_LONGEST_EXPLANATION].rstrip(".")
    answer = f"the service answered {status} ({words})" if words else f"the service answered {status}"
    if status in (401, 403):
        if how_to_sign_in:
            return PermissionError(f"access denied, and no credentials were used ({how_to_sign_in}); {answer}")
        hint = "CKPT_CONVERT_ANONYMOUS=1 reads a public bucket"
        return PermissionError(f"access denied for these credentials ({hint}); {answer}")
    if status in _PASSING_STATUSES:
        return Unavailable(answer)
    kind = {404: FileNotFoundError, 412: Overtaken, 501: Unsupported}.get(status, OSError)
    return kind(answer)


def unreachable(error: Exception) -> OSError:
    return Unavailable(f"the service is unreachable ({type(error).__name__})")


def no_bucket(name: str) -> OSError:
    return FileNotFoundError(f"the bucket {name} does not exist")
