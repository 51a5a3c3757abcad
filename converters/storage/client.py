"""What a bucket's client must do. Every failure is an OSError whose text names the cause and the fix."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from converters.storage.base import Entry

CONNECT_SECONDS, READ_SECONDS = 3, 30
# Before the first answer, a silent endpoint is more likely wrong than busy.
FIRST_READ_SECONDS = 4
CONNECTIONS = 32
# Above the 5 MiB that S3 asks of a part, and a multiple of the 256 KiB that GCS does.
UPLOAD_PART = 8 << 20


class Overtaken(OSError):
    """A conditional write found another version than it expected."""


class Client(Protocol):
    def list(self, prefix: str) -> dict[str, Entry]:
        """One level, by the names after the prefix."""

    def stat(self, key: str) -> Entry | None: ...

    def read(self, key: str, offset: int, size: int) -> bytes: ...

    def put(self, key: str, data: bytes, replacing: str | None = None) -> str:
        """Gives the new version. `replacing` is the version that must be there, or "" if none may be."""

    def upload(self, key: str, file: Path, check: Callable[[], None]) -> None:
        """In parts. Calls `check` on the way, which raises to give up."""

    def copy(self, source: str, target: str) -> None: ...

    def delete(self, key: str) -> None: ...

    def abandon_uploads(self, prefix: str) -> None:
        """Drops the parts that a killed process left, where those are billed."""


def wants_anonymous() -> bool:
    return os.environ.get("CKPT_CONVERT_ANONYMOUS", "").lower() not in ("", "0", "false", "no")


def denied(is_anonymous: bool, how_to_sign_in: str) -> OSError:
    if is_anonymous:
        return PermissionError(f"access denied, and no credentials were used ({how_to_sign_in})")
    return PermissionError("access denied for these credentials (CKPT_CONVERT_ANONYMOUS=1 reads a public bucket)")


def unreachable(error: Exception) -> OSError:
    return ConnectionError(f"the service is unreachable ({type(error).__name__}); check the network and the endpoint")


def no_bucket(name: str) -> OSError:
    return FileNotFoundError(f"the bucket {name} does not exist")
