"""Tries what an export needs of a file system, so that a mounted bucket is refused at the start and not at the end.

Mountpoint for S3 writes files in order only, and renames no folder. gcsfuse renames a folder that holds files only
in a bucket with a hierarchical namespace, or with --rename-dir-limit.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from converters.errors import OutputError, reason
from converters.output.room import NO_ROOM


def require_capable(hidden_folder: Path, target: Path) -> None:
    """Works in `hidden_folder`, which the caller holds, and leaves nothing there."""
    probe = hidden_folder / "probe"
    first = probe / "first"
    shutil.rmtree(probe, ignore_errors=True)
    try:
        first.mkdir(parents=True, exist_ok=True)
        with _needing("write a file out of order", target), (first / "file").open("wb") as file:
            os.pwrite(file.fileno(), b"2", 1)
            os.pwrite(file.fileno(), b"1", 0)
        with _needing("rename a folder", target):
            first.rename(probe / "second")
    finally:
        shutil.rmtree(probe, ignore_errors=True)


@contextmanager
def _needing(ability: str, target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A full disk says nothing about the kind of file system.
        if error.errno in NO_ROOM:
            raise
        raise OutputError(
            f"The file system of {target} cannot {ability} ({reason(error)}). If it is a mounted bucket, as with "
            "gcsfuse or Mountpoint, give DST as gs://BUCKET/PATH or s3://BUCKET/PATH. Otherwise choose another disk."
        ) from error
