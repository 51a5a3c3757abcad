"""conversion.json: where an export came from, and a checksum of everything in it."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from converters.core import dtypes
from converters.core.boxes import Box, Shape
from converters.core.tensors import Region
from converters.errors import SourceError, UsageError
from converters.output.base import Record
from converters.output.checksums import as_text, crc32
from converters.sources.base import check_shape
from converters.storage import Location
from converters.support import limits
from converters.support.untrusted import json_object, parsing

NAME, SUMS = "conversion.json", "SHA256SUMS"
OWN_FILES = (NAME, SUMS)
FORMAT_VERSION = 1
# Down to this depth each entry has a line of its own: one line per tensor.
_INDENTED_LEVELS = 4


@dataclass(frozen=True, slots=True)
class TensorEntry:
    dtype: dtypes.DType
    shape: Shape
    offset: int
    crc32: str
    region: Region | None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class FileEntry:
    size: int
    crc32: str
    sha256: str | None
    rank: int | None
    tensors: dict[str, TensorEntry]


@dataclass(frozen=True)
class Manifest:
    content: dict[str, Any]
    files: dict[str, FileEntry]

    @property
    def step(self) -> object:
        source = self.content.get("source")
        return source.get("step") if isinstance(source, dict) else None

    @property
    def names(self) -> set[str]:
        """All that belongs to the export."""
        return {NAME, *self.files, *([SUMS] if any(file.sha256 for file in self.files.values()) else [])}


def with_manifest(
    origin: Mapping[str, Any], weights: Mapping[str, Record], small_files: Mapping[str, bytes], sha256: bool
) -> dict[str, bytes]:
    """The small files, followed by those that describe the export."""
    files = dict(weights)
    for name, data in small_files.items():
        files[name] = {"size": len(data), "crc32": as_text(crc32(data))}
        files[name] |= {"sha256": hashlib.sha256(data).hexdigest()} if sha256 else {}
    text = ("".join(_encode({"format_version": FORMAT_VERSION, **origin, "files": files}, 0)) + "\n").encode()
    listing = {SUMS: sums({name: file["sha256"] for name, file in files.items()}, text)} if sha256 else {}
    return {**small_files, **listing, NAME: text}


def sums(digests: Mapping[str, str], manifest_text: bytes) -> bytes:
    """What `sha256sum --check` reads."""
    everything = {**digests, NAME: hashlib.sha256(manifest_text).hexdigest()}
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(everything.items())).encode()


def _encode(value: Any, depth: int) -> Iterator[str]:
    if not isinstance(value, Mapping) or not value or depth >= _INDENTED_LEVELS:
        yield json.dumps(value)
        return
    for position, (key, item) in enumerate(value.items()):
        yield f"{',' if position else '{'}\n{'  ' * (depth + 1)}{json.dumps(key)}: "
        yield from _encode(item, depth + 1)
    yield f"\n{'  ' * depth}}}"


def read(folder: Location) -> Manifest:
    file = folder / NAME
    if not file.file():
        raise SourceError(f"{folder} has no {NAME}. Give the folder of an export.")
    with parsing(file, "Copy it again, or export again."):
        content = json_object(file.read(limits.MANIFEST_BYTES))
        if content["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{file} has format version {content['format_version']}. Upgrade ckpt-convert to read it.")
        return Manifest(content, {_file_name(name): _file(entry) for name, entry in content["files"].items()})


def _file_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ValueError(f"{name!r} is not the name of a file in its folder")
    return name


def _file(entry: dict[str, Any]) -> FileEntry:
    tensors = {name: _tensor(tensor) for name, tensor in entry.get("tensors", {}).items()}
    rank, sha256 = entry.get("rank"), entry.get("sha256")
    return FileEntry(int(entry["size"]), str(entry["crc32"]), sha256 and str(sha256), rank and int(rank), tensors)


def _tensor(entry: dict[str, Any]) -> TensorEntry:
    dtype = dtypes.parse(entry["dtype"])

    def numbers(values: list[int]) -> Shape:
        check_shape(tuple(values), dtype)
        return tuple(values)

    region = None
    if "pieces" in entry:
        boxes = tuple(Box(numbers(start), numbers(shape)) for start, shape in entry["pieces"])
        region = Region(numbers(entry["whole_shape"]), boxes)
    return TensorEntry(dtype, numbers(entry["shape"]), int(entry["offset"]), str(entry["crc32"]), region)
