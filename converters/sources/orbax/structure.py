"""Decodes the two files that can list a tree's arrays, _METADATA and a msgpack tree, into typed values."""

import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from converters.sources.base import check_name
from converters.sources.orbax import msgpack
from converters.sources.orbax.msgpack import Inline
from converters.storage import Blob, Location
from converters.support.untrusted import json_object, parsing

_WITHOUT_NUMBERS = {"string", "None", "Dict", "List", "Tuple", "NamedTuple"}
_PLACEHOLDERS = ("PLACEHOLDER://", "AGGREGATED://")
_GDA_PLACEHOLDER = "//GDAPlaceholder:"

Path = tuple[str, ...]


class TreeMetadata(NamedTuple):
    in_zarr: list[Path]
    in_msgpack: list[Path]
    # Every chunk was stored, also those that hold only zeros.
    is_dense: bool


class Reference(NamedTuple):
    """Stands in a msgpack tree for an array that is stored outside it, as zarr."""

    key: str
    # T5X repeats the array's .zarray in the tree.
    zarr_metadata: bytes | None = None
    # Orbax writes the same placeholder for a string.
    may_be_string: bool = False


class MsgpackTree(NamedTuple):
    arrays: list[tuple[Path, Inline | Reference]]
    # Version 2 of T5X stored bfloat16 as uint16.
    uint16_is_bfloat16: bool


def read_metadata(file: Location) -> TreeMetadata:
    in_zarr: list[Path] = []
    in_msgpack: list[Path] = []
    with parsing(file):
        document = json_object(file.read())
        for entry in document["tree_metadata"].values():
            value = entry["value_metadata"]
            if value["value_type"] in _WITHOUT_NUMBERS:
                continue
            # Thousands of paths repeat a few keys.
            path = _checked(tuple([sys.intern(str(key["key"])) for key in entry["key_metadata"]]))
            if value.get("skip_deserialize"):
                in_msgpack.append(path)
            else:
                in_zarr.append(path)
    return TreeMetadata(in_zarr, in_msgpack, bool(document.get("store_array_data_equal_to_fill_value")))


def read_msgpack(file: Location) -> MsgpackTree:
    root = msgpack.scan(file)
    arrays = []
    with parsing(file):
        for path, value in _flattened(root, ()):
            if array := _decode_array(value, file):
                arrays.append((_checked(path), array))
    is_t5x_2 = isinstance(root, dict) and root.get("version") == 2 and "optimizer" in root
    return MsgpackTree(arrays, uint16_is_bfloat16=is_t5x_2)


def _checked(path: Path) -> Path:
    name = ".".join(path)
    check_name(name)
    name.encode()  # JSON can spell half a character, which no file name or header can hold.
    return path


def _flattened(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(node, list):
        for index, child in enumerate(node):
            yield from _flattened(child, (*path, str(index)))
    elif isinstance(node, dict) and not _is_tensorstore_spec(node):
        for key, child in node.items():
            yield from _flattened(child, (*path, str(key)))
    else:
        yield path, node


def _is_tensorstore_spec(node: dict[str, Any]) -> bool:
    return node.get("driver") == "zarr" and "kvstore" in node


def _decode_array(value: Any, file: Location) -> Inline | Reference | None:
    """None for a value that holds no numbers."""
    if isinstance(value, Inline):
        return value
    if isinstance(value, bool | int | float | complex):
        scalar = np.array(value)
        return Inline((), scalar.dtype, (Blob.of(scalar.tobytes(), file),))
    if isinstance(value, dict):
        return _decode_spec(value)
    if isinstance(value, str) and value.startswith(_GDA_PLACEHOLDER):
        return Reference(f"{file.name}_gda/{value.removeprefix(_GDA_PLACEHOLDER)}")
    if isinstance(value, str) and value.startswith(_PLACEHOLDERS):
        return Reference(value.partition("://")[2], may_be_string=True)
    return None


def _decode_spec(spec: dict[str, Any]) -> Reference:
    """Only the relative path counts: the store that T5X recorded may be a bucket that never existed."""
    recorded = spec.get("path") or spec["kvstore"]["path"]
    key = recorded.rstrip("/")
    if recorded[0] == "/":
        key = key.rpartition("/")[2]
    if "metadata" not in spec:
        return Reference(key)
    defaults = {"dtype": spec.get("dtype"), "order": "C", "fill_value": None, "filters": None, "zarr_format": 2}
    return Reference(key, json.dumps(defaults | spec["metadata"]).encode())
