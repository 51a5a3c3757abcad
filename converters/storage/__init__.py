"""Files and folders, on disk or in a bucket."""

import os
import re
from pathlib import Path

from converters.errors import UsageError
from converters.storage.base import Blob, Entry, Location, Stream
from converters.storage.local import Local

__all__ = ["Blob", "Entry", "Local", "Location", "PathLike", "Stream", "locate"]

PathLike = str | os.PathLike[str]


def locate(path: PathLike) -> Location:
    text = os.fspath(path)
    if not text or "\0" in text:
        raise UsageError(f"{text!r} is no path.")
    if re.match(r"[A-Za-z][A-Za-z0-9]+://|(gs|s3):/", text):
        from converters.storage.bucket import InBucket

        return InBucket.parse(text)
    given = Path(os.path.expanduser(text))
    try:
        # Only the system knows where link/.. leads.
        return Local(Path(os.path.realpath(given) if ".." in given.parts else os.path.abspath(given)))
    except FileNotFoundError as error:
        raise UsageError("The current folder no longer exists. Change to another, or give absolute paths.") from error
