"""The files beside a tree that describe its arrays. None is needed to assemble one."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from converters.errors import SourceError
from converters.sources.orbax.folders import COMMIT_RECORD
from converters.storage import Blob, Location
from converters.support.untrusted import json_object, parsing

SHARDING = "_sharding"


@dataclass(frozen=True)
class CommitRecord:
    # In nanoseconds. None until the save has finished.
    committed_at: int | None


def commit_record(folder: Location) -> CommitRecord | None:
    """The folder's _CHECKPOINT_METADATA. None if it is absent or unreadable, so that the other signs decide."""
    file = folder / COMMIT_RECORD
    with suppress(SourceError):
        if entry := file.file():
            with parsing(file):
                stamp = json_object(Blob(file, 0, entry.size).read())["commit_timestamp_nsecs"]
                return CommitRecord(None if stamp is None else int(stamp))
    return None


def custom_metadata(tree: Location) -> dict[str, Any]:
    """What the trainer gave Orbax to keep with the step. An item shares the record of the step above it."""
    for folder in (tree, tree.resolved().parent):
        file = folder / COMMIT_RECORD
        if file.file():
            with parsing(file):
                metadata = json_object(file.read()).get("custom_metadata")
            if metadata and isinstance(metadata, dict):
                return metadata
    return {}


class Shardings:
    """How each array of a tree was laid out on the devices."""

    def __init__(self, tree: Location | None) -> None:
        self._by_key: dict[str, dict[str, Any] | None] = {}
        if tree and (file := tree / SHARDING).file():
            with parsing(file, "Copy it again, or delete it: only --tp-axis needs it."):
                entries = _flattened(json_object(file.read()))
                self._by_key = {key: _sharding(value) for key, value in entries if value}

    def get(self, name: str) -> dict[str, Any] | None:
        if not self._by_key:
            return None
        key = base64.urlsafe_b64encode(name.encode(errors="replace")).decode()
        # Early releases wrote the names as they are.
        return self._by_key.get(key) or self._by_key.get(name)


def _flattened(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A slash in a name makes a nested object."""
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


@lru_cache(maxsize=256)
def _sharding(text: str) -> dict[str, Any] | None:
    saved = json.loads(text)
    if saved["sharding_type"] == "NamedSharding":
        mesh = {str(axis): int(size) for axis, size in zip(saved["axis_names"], saved["shape"], strict=True)}
        spec = [_mesh_axes(entry) for entry in saved["partition_spec"] or []]
        return {"mesh": mesh, "partition_spec": spec}
    return {"device": str(saved["device_str"])} if "device_str" in saved else None


def _mesh_axes(entry: object) -> str | list[str] | None:
    if isinstance(entry, list):
        return list(map(str, entry))
    return None if entry is None else str(entry)


def random_keys(tree: Location) -> set[str]:
    """The names of typed PRNG keys, which are stored as plain integers."""
    file = tree / "array_metadatas/process_0"
    if not file.file():
        return set()
    with parsing(file, "Copy it again, or delete it."):
        data = file.read()
        if b"random_key_impl" not in data:
            return set()
        entries = (entry["array_metadata"] for entry in json_object(data)["array_metadatas"])
        return {entry["param_name"] for entry in entries if "random_key_impl" in (entry.get("ext_metadata") or {})}


def is_string(tree: Location, name: str) -> bool:
    if (tree / name / "_strings.json").file():
        return True
    file = tree / "_strings.json"
    if not file.file():
        return False
    with parsing(file):
        return name in dict(_flattened(json_object(file.read())))
