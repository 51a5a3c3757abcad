"""Decodes the text file called `checkpoint`, in which TensorFlow lists its checkpoints."""

import codecs
import re
from typing import NamedTuple

from converters.storage import Blob, Location
from converters.support import limits
from converters.support.untrusted import parsing

NAME = "checkpoint"
_LINE = re.compile(
    r"""^[ \t]*(?P<all>all_)?model_checkpoint_paths?[ \t]*:[ \t]*"""
    r"""(?P<quote>["'])(?P<path>.*)(?P=quote)[ \t\r]*(?:#.*)?$""",
    re.M,
)


class State(NamedTuple):
    """Paths as the saver was given them, so an absolute one is stale after any move."""

    # From the oldest to the newest.
    listed: list[str]
    latest: str


def is_state_file(file: Location) -> bool:
    """Orbax has a file of the same name, so the content decides."""
    entry = file.file()
    return bool(entry and b"model_checkpoint_path" in Blob(file, 0, min(entry.size, 1024)).read())


def read(file: Location) -> State:
    listed: list[str] = []
    named_latest: list[str] = []
    with parsing(file, "Mend it, or give the checkpoint's prefix as the source."):
        text = file.read(limits.SETTINGS_BYTES * 10).decode("utf-8-sig")
        for line in _LINE.finditer(text):
            paths = listed if line["all"] else named_latest
            paths.append(_unescape(line["path"]))
        if not listed and not named_latest:
            raise ValueError("it names no checkpoint")
    return State(listed, latest=named_latest[0] if named_latest else listed[-1])


def _unescape(text: str) -> str:
    return codecs.escape_decode(text.encode())[0].decode()  # type: ignore[attr-defined,no-any-return,unused-ignore]
