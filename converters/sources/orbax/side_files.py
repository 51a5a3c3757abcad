"""The files beside a tree that describe its arrays. None is needed to assemble one."""

import base64
import json
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from converters.storage import Location
from converters.support.untrusted import json_object, parsing


def shardings(tree: Location, names: Collection[str]) -> dict[str, dict[str, Any] | None]:
    file = tree / "_sharding"
    if not file.file():
        return {}
    with parsing(file, "Copy it again, or delete it: only --tp-axis needs it."):
        # Early releases wrote the names as they are.
        entries = _flattened(json_object(file.read()))
        return {key if key in names else _from_base64(key): _sharding(value) for key, value in entries if value}


def _flattened(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A slash in a name makes a nested object."""
    for key, value in node.items():
        yield from _flattened(value, f"{prefix}{key}/") if isinstance(value, dict) else [(prefix + key, value)]


def _from_base64(key: str) -> str:
    try:
        return base64.urlsafe_b64decode(key).decode()
    except ValueError:
        return key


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
