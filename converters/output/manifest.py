"""conversion.json: where an export came from, and a checksum of everything in it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from converters.engine.non_finite import Findings
from converters.errors import SourceError, UsageError
from converters.output import names
from converters.output.entries import FileEntry, non_finite_in
from converters.output.origin import Origin
from converters.storage import Location
from converters.support import limits
from converters.support.untrusted import json_object, parsing

NAME = "conversion.json"
SUMS = "SHA256SUMS"
OWN_FILES = (NAME, SUMS)
# The second format only adds names with a `/`, which a reader of the first takes for damage.
_FLAT_FORMAT = 1
_NESTED_FORMAT = 2
# Down to this depth each entry has a line of its own: one line per tensor.
_INDENTED_LEVELS = 4


@dataclass(frozen=True)
class Manifest:
    origin: Origin
    # From each stored name to the reason.
    left_out: Mapping[str, str]
    # Every file but the manifest itself and SHA256SUMS.
    files: Mapping[str, FileEntry]

    @property
    def step(self) -> str:
        return self.origin.source.step

    @property
    def format_version(self) -> int:
        """The oldest format that can describe this export, so that as many releases as possible read it."""
        return _NESTED_FORMAT if names.subfolders(self.files) else _FLAT_FORMAT

    @property
    def is_gguf(self) -> bool:
        return self.origin.options.get("format") == "gguf"

    @property
    def has_sums(self) -> bool:
        return any(file.sha256 for file in self.files.values())

    @property
    def names(self) -> set[str]:
        """Every file that belongs to the export."""
        own_files = OWN_FILES if self.has_sums else (NAME,)
        return {*self.files, *own_files}

    @property
    def ranks(self) -> set[int]:
        """The ranks that have a file. Empty unless the export is tensor-parallel."""
        return {file.rank for file in self.files.values() if file.rank is not None}

    @property
    def non_finite(self) -> Findings:
        return non_finite_in(self.files.values())

    def is_whole_in(self, folder: Location) -> bool:
        """Whether every file is there with its size. Reads none of them."""
        present = names.listing(folder, self.names)
        if not self.names <= present.keys():
            return False
        return all(present[name].size == file.size for name, file in self.files.items())

    def own_files(self) -> dict[str, bytes]:
        """The files that describe the export, in the order in which to publish them: the manifest is last."""
        document = {
            "format_version": self.format_version,
            **self.origin.as_dict(),
            "left_out": self.left_out,
            "files": {name: file.as_json() for name, file in self.files.items()},
        }
        text = ("".join(_indented(document, depth=0)) + "\n").encode()
        if self.has_sums:
            return {SUMS: self.sums(text), NAME: text}
        return {NAME: text}

    def sums(self, manifest_text: bytes) -> bytes:
        """The content of SHA256SUMS, which `sha256sum --check` reads."""
        digests = {name: file.sha256 for name, file in self.files.items()}
        digests[NAME] = hashlib.sha256(manifest_text).hexdigest()
        return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()


def _indented(value: Any, depth: int) -> Iterator[str]:
    """A value's JSON, in pieces. json.dumps would indent every level, and give each number of a shape a line."""
    if not isinstance(value, Mapping) or not value or depth >= _INDENTED_LEVELS:
        yield json.dumps(value)
        return
    indent = "  " * depth
    separator = "{"
    for key, item in value.items():
        yield f"{separator}\n{indent}  {json.dumps(key)}: "
        yield from _indented(item, depth + 1)
        separator = ","
    yield f"\n{indent}}}"


def read(folder: Location) -> Manifest:
    """The manifest of the export in a folder. Raises SourceError, or UsageError if a later release wrote it."""
    file = folder / NAME
    if not file.file():
        raise SourceError(f"{folder} has no {NAME}. Give the folder of an export.")
    data = file.read(limits.MANIFEST_BYTES)
    with parsing(file, "Copy it again, or export again."):
        document = json_object(data)
        version = document["format_version"]
        if version > _NESTED_FORMAT:
            raise UsageError(f"{file} has format version {version}. Upgrade ckpt-convert to read it.")
        return _decoded(document)


def _decoded(document: Mapping[str, Any]) -> Manifest:
    files = {}
    for name, fields in document["files"].items():
        if not names.is_inside(name):
            raise ValueError(f"{name!r} is not the name of a file in its folder")
        files[name] = FileEntry.from_json(fields)
    return Manifest(Origin.parse(document), dict(document["left_out"]), files)
