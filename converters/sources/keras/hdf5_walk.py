"""The process that lists an HDF5 file for `hdf5_index`. It refuses whatever could lead out of the file."""

import json
import math
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

from converters.core import dtypes
from converters.errors import ConversionError, SourceError
from converters.sources.base import check_name, check_shape
from converters.sources.keras.hdf5_index import DatasetRecord, GroupRecord, Path, opened, require_h5py
from converters.sources.seekable import RawFile
from converters.support import limits

_TEXT_ATTRIBUTES = ("name", "model_config")
# A long list is split over several attributes, which are numbered.
_LAYER_LISTS = ("layer_names", "layer_names0")
# gzip, shuffle, Fletcher-32 and LZF. For any other, the library would search the disk for a plugin.
_FILTERS = {1, 2, 3, 32000}
# gzip's best is 1,032.
_MOST_EXPANSION = 1100
_CPU_SECONDS_PER_OBJECT = 5
_MOST_MEMORY = 1_000_000_000
_SAVE_AGAIN = "Load the model in Keras and save it again."


def main(file_size: int, file_name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # A lower limit is in force, or the system has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    _restart_clock()
    try:
        with opened(RawFile(file_size, _ask_for_bytes), file_name) as root:
            _Walk(file_name, file_size).visit(root, ())
    except ConversionError as error:
        _send("refusal", str(error))
    else:
        _send("done")


def _restart_clock() -> None:
    """The signal ends the process when the time is up, even inside the library."""
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_OBJECT)


def _send(kind: str, *fields: object) -> None:
    print(json.dumps([kind, *fields]), flush=True)


def _report(kind: str, record: GroupRecord | DatasetRecord) -> None:
    _send(kind, *record)
    _restart_clock()


def _ask_for_bytes(offset: int, size: int) -> bytes:
    _send("read", offset, size)
    return sys.stdin.buffer.read(size)


class _Walk:
    def __init__(self, file_name: str, file_size: int) -> None:
        self._file_name, self._file_size = file_name, file_size
        self._h5py = require_h5py()
        self._addresses: set[int] = set()
        self._stored_bytes = 0

    def _refusal(self, path: Path, what: str) -> SourceError:
        return SourceError(f"{'/'.join(path)} in {self._file_name} {what}, so it is refused. {_SAVE_AGAIN}")

    def visit(self, group: Any, path: Path) -> None:
        attributes = {key: _text(group.attrs[key]) for key in _TEXT_ATTRIBUTES if key in group.attrs}
        _report("group", GroupRecord(path, attributes, any(key in group.attrs for key in _LAYER_LISTS)))
        for key in group:
            child_path = (*path, key)
            self._check_link(group, child_path)
            child = group[key]
            if isinstance(child, self._h5py.Group):
                self.visit(child, child_path)
            elif isinstance(child, self._h5py.Dataset) and not self._h5py.check_string_dtype(child.dtype):
                _report("dataset", self._dataset(child, child_path))

    def _check_link(self, group: Any, path: Path) -> None:
        """Runs before the link is followed."""
        name = "/".join(path)
        check_name(name)
        if len(path) + name.count("\\") > limits.NESTING:
            raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")
        if "/" in path[-1]:
            raise ValueError("a key has a slash in it")
        link = group.id.links.get_info(path[-1].encode())
        if link.type != self._h5py.h5l.TYPE_HARD:
            raise self._refusal(path, "is a link, which could lead to another file")
        # Otherwise a few groups could describe a tree of any size, or a cycle.
        if link.u in self._addresses:
            raise self._refusal(path, "is a second name for a group or an array")
        self._addresses.add(link.u)
        if len(self._addresses) > limits.ARRAYS:
            raise ValueError(f"more groups and arrays than the limit of {limits.ARRAYS:,}")

    def _dataset(self, dataset: Any, path: Path) -> DatasetRecord:
        properties = dataset.id.get_create_plist()
        if properties.get_layout() == self._h5py.h5d.VIRTUAL or properties.get_external_count():
            raise self._refusal(path, "keeps its data in other files")
        filters = {properties.get_filter(number)[0] for number in range(properties.get_nfilters())}
        if not filters <= _FILTERS:
            return DatasetRecord(path, damage=f"is compressed with another method than gzip or LZF. {_SAVE_AGAIN}")
        dtype = _dtype(dataset)
        if dtype is None or dataset.shape is None:
            return DatasetRecord(path, damage="has a type that names no kind of number. Leave it out with --ignore.")
        check_shape(dataset.shape, dtype)
        if not self._is_all_stored(dataset, is_filtered=bool(filters)):
            return DatasetRecord(path, damage=f"lacks some of its data. {_SAVE_AGAIN}")

        # HDF5 can describe numbers with any layout of bits, which only the library converts.
        is_plain = dataset.id.get_type() == self._h5py.h5t.py_create(dataset.dtype, logical=True)
        offset = dataset.id.get_offset() if is_plain or dtype.kind == "V" else None
        is_big_endian = dataset.dtype.byteorder == ">"
        return DatasetRecord(path, dataset.shape, dtypes.name(dtype), is_big_endian, offset, dataset.chunks)

    def _is_all_stored(self, dataset: Any, is_filtered: bool) -> bool:
        """The library would make up what was never written, as zeros."""
        stored_bytes = dataset.id.get_storage_size()
        self._stored_bytes += stored_bytes
        if self._stored_bytes > self._file_size:
            raise ValueError("its arrays claim more bytes than the file has")
        if math.prod(dataset.shape) * dataset.dtype.itemsize > stored_bytes * (_MOST_EXPANSION if is_filtered else 1):
            return False
        if dataset.chunks is None:
            return True
        count = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
        if count > limits.CHUNKS_PER_ARRAY:
            raise ValueError(f"an array has more chunks than the limit of {limits.CHUNKS_PER_ARRAY:,}")
        return bool(dataset.id.get_num_chunks() == count)


def _dtype(dataset: Any) -> dtypes.DType | None:
    """HDF5 has no bfloat16, so Keras stores two raw bytes and names the type in an attribute."""
    if dataset.dtype.str == "|V2" and _text(dataset.attrs.get("dtype")) == "bfloat16":
        return dtypes.parse("bfloat16")
    try:
        return dtypes.parse(dataset.dtype.str)
    except ValueError:
        return None


def _text(attribute: object) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute)


if __name__ == "__main__":
    main(int(sys.argv[1]), json.loads(sys.argv[2]))
