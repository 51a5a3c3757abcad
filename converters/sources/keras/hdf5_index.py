"""Asks h5py what an HDF5 file holds and where, and refuses whatever could lead out of the file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.errors import SourceError, reason
from converters.sources.base import check_name, check_shape
from converters.sources.seekable import seekable
from converters.storage import Blob
from converters.support import limits, memory, plugins
from converters.support.untrusted import parsing

Path = tuple[str, ...]

_TEXT_ATTRIBUTES = ("name", "model_config")
# A long list is split over several attributes, which are numbered.
_LAYER_LISTS = ("layer_names", "layer_names0")
# gzip, shuffle, Fletcher-32 and LZF. For any other, the library would search the disk for a plugin.
_FILTERS = {1, 2, 3, 32000}
# gzip's best is 1,032.
_MOST_EXPANSION = 1100
_BYTES_PER_OBJECT = 2000
_SAVE_AGAIN = "Load the model in Keras and save it again."


class GroupRecord(NamedTuple):
    path: Path
    attributes: dict[str, str]
    lists_layers: bool


class DatasetRecord(NamedTuple):
    path: Path
    shape: Shape = ()
    dtype: str = ""
    is_big_endian: bool = False
    # Where its elements lie in one run. None if only the library can decode them.
    offset: int | None = None
    chunk_shape: Shape | None = None
    # The rest of a sentence that says why it cannot be read.
    damage: str | None = None


@dataclass
class Index:
    groups: list[GroupRecord] = field(default_factory=list)
    datasets: list[DatasetRecord] = field(default_factory=list)


def _h5py() -> Any:
    return plugins.require("h5py", "keras", "Reading a Keras file")


@contextmanager
def opened(file: Blob) -> Iterator[Any]:
    """The file's root group. The library gets no path, so it cannot open the files beside this one."""
    with parsing(file.location):
        try:
            with _h5py().File(seekable(file), "r", rdcc_nbytes=0) as root:
                yield root
        except (OSError, RuntimeError, KeyError) as error:
            raise ValueError(reason(error)) from error


def read_index(file: Blob) -> Index:
    walk = _Walk(file)
    with opened(file) as root:
        walk.visit(root, ())
    return walk.index


class _Walk:
    def __init__(self, file: Blob) -> None:
        self.index = Index()
        self._file, self._h5py = file, _h5py()
        self._addresses: set[int] = set()
        self._stored_bytes = 0

    def _refusal(self, path: Path, what: str) -> SourceError:
        return SourceError(f"{'/'.join(path)} in {self._file.location} {what}, so it is refused. {_SAVE_AGAIN}")

    def visit(self, group: Any, path: Path) -> None:
        attributes = {key: _text(group.attrs[key]) for key in _TEXT_ATTRIBUTES if key in group.attrs}
        self.index.groups.append(GroupRecord(path, attributes, any(key in group.attrs for key in _LAYER_LISTS)))
        for key in group:
            child_path = (*path, key)
            self._check_link(group, child_path)
            child = group[key]
            if isinstance(child, self._h5py.Group):
                self.visit(child, child_path)
            elif isinstance(child, self._h5py.Dataset) and not self._h5py.check_string_dtype(child.dtype):
                self.index.datasets.append(self._dataset(child, child_path))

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
        memory.require(_BYTES_PER_OBJECT)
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
            return DatasetRecord(path, damage=f"lacks some of its data. Copy the file again. Or: {_SAVE_AGAIN}")

        # HDF5 can describe numbers with any layout of bits, which only the library converts.
        is_plain = dataset.id.get_type() == self._h5py.h5t.py_create(dataset.dtype, logical=True)
        offset = dataset.id.get_offset() if is_plain or dtype.kind == "V" else None
        is_big_endian = dataset.dtype.byteorder == ">"
        return DatasetRecord(path, dataset.shape, dtypes.name(dtype), is_big_endian, offset, dataset.chunks)

    def _is_all_stored(self, dataset: Any, is_filtered: bool) -> bool:
        """The library would make up what was never written, as zeros."""
        stored_bytes = dataset.id.get_storage_size()
        self._stored_bytes += stored_bytes
        if self._stored_bytes > self._file.size:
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
