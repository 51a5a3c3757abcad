"""Decodes a tokenizer.json without holding its merges.

Gemma 3 has half a million of them. Decoded at once they take 250 MB, so they are decoded in runs, when asked for.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from converters.support.untrusted import json_object

NAME = "tokenizer.json"

_START_OF_MERGES = re.compile(rb'"merges"\s*:\s*\[')
_END_OF_MERGES = re.compile(rb"\s*\]")
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
# Older files spell a merge "left right", and newer ones ["left", "right"].
_MERGE = rb"\s*+(?:\[\s*+%s\s*+,\s*+%s\s*+\]|%s)\s*+" % (_STRING, _STRING, _STRING)
_RUN_OF_MERGES = re.compile(rb"(%s(?:,%s){0,4095}+)(?:,|(?=\]))" % (_MERGE, _MERGE))


class TokenizerJson:
    """Raises ValueError where the file is not what its name says."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._runs: list[slice] = []
        # The whole document, with an empty list as its merges.
        self.content: dict[str, Any] = json_object(self._without_merges())

    def merges(self) -> Iterator[list[str]]:
        """The left and the right part of each merge, in the order of their ranks."""
        for run in self._runs:
            for merge in json.loads(b"[%s]" % self._data[run]):
                yield merge.split(" ") if isinstance(merge, str) else merge

    def _without_merges(self) -> bytes:
        """The text around the merges. Notes where their runs lie."""
        start = _START_OF_MERGES.search(self._data)
        if not start:
            return self._data
        end = start.end()
        while run := _RUN_OF_MERGES.match(self._data, end):
            self._runs.append(slice(*run.span(1)))
            end = run.end()
        if not _END_OF_MERGES.match(self._data, end):
            raise ValueError("model.merges must be a whole list of texts, or of pairs of texts")
        return self._data[: start.end()] + self._data[end:]
