"""The list of the weight files that a run has finished on the local disk, from which a rerun resumes."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from converters.errors import SourceError
from converters.output.base import Resumption
from converters.output.entries import FileEntry
from converters.support.untrusted import json_object, parsing


class Journal:
    """A file with one line of JSON for each. The key tells one export's lines from those of another."""

    def __init__(self, path: Path, key: str) -> None:
        self._path = path
        self._key = key
        self._lock = threading.Lock()

    def read(self) -> Resumption:
        """The entries with this key, and a count of the others. A line that a kill has cut short is passed over."""
        try:
            lines = self._path.read_bytes().splitlines()
        except FileNotFoundError:
            return Resumption({}, 0)
        entries = {}
        of_other_exports = 0
        for line in lines:
            with suppress(SourceError), parsing(self._path):
                fields = json_object(line)
                if fields["key"] == self._key:
                    entries[str(fields["name"])] = FileEntry.from_json(fields["entry"])
                else:
                    of_other_exports += 1
        return Resumption(entries, of_other_exports)

    def start_with(self, entries: Mapping[str, FileEntry]) -> None:
        """Replaces the file in one step, so that a full disk cannot cost the entries that it had."""
        new = self._path.with_suffix(".new")
        new.write_text("".join(self._line(name, entry) for name, entry in entries.items()))
        new.replace(self._path)

    def add(self, name: str, entry: FileEntry) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(self._line(name, entry))

    def _line(self, name: str, entry: FileEntry) -> str:
        return json.dumps({"key": self._key, "name": name, "entry": entry.as_json()}) + "\n"
