"""Recognises Keras's files, and finds those that belong together."""

import re
from contextlib import suppress

from converters.errors import SourceError
from converters.sources import files, zips
from converters.sources.base import Checkpoint, Run
from converters.storage import Location

CONFIG, WEIGHTS = "config.json", "model.weights.h5"
SHARD = re.compile(r"(?P<stem>.+)_[0-9]{5}\.weights\.h5")
_INDEX_SUFFIX = ".weights.json"
_SUFFIXES = (".keras", ".h5", ".hdf5", _INDEX_SUFFIX)
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
# An index starts with its total size, and the first shard's name follows soon.
_INDEX_START = re.compile(rb'\s*\{.*"weight_map".*\.weights\.h5"', re.S)


def find_run(location: Location) -> Run | None:
    """The steps at a path, which may be a file, an unzipped model, or a folder of numbered ones."""
    if location.file():
        if is_hdf5(location):
            return files.single_step(_whole_of(location), _read)
        return files.single_step(location, _read) if _is_archive(location) or is_index(location) else None
    entries = location.entries()
    if WEIGHTS in entries and CONFIG in entries:
        return files.single_step(location, _read)
    names = [name for name in entries if name.endswith(_SUFFIXES) and _index_name(name) not in entries]
    if len(names) == 1 and names[0].endswith(_INDEX_SUFFIX):
        return files.single_step(location / names[0], _read)
    return files.numbered_steps(location, names, _read)


def is_hdf5(file: Location) -> bool:
    return file.head(len(_HDF5_MAGIC)) == _HDF5_MAGIC


def is_index(file: Location) -> bool:
    """Whether this is the JSON file that lists the shards of a model's weights."""
    return bool(_INDEX_START.match(file.head(1024)))


def _is_archive(file: Location) -> bool:
    first_name = zips.first_name(file)
    if first_name is None or first_name.endswith(".npy"):
        return False
    with suppress(SourceError):
        return WEIGHTS in zips.open_archive(file).entries()
    # It is damaged, which opening it will report.
    return first_name in ("metadata.json", CONFIG, WEIGHTS)


def _index_name(name: str) -> str | None:
    shard = SHARD.fullmatch(name)
    return shard["stem"] + _INDEX_SUFFIX if shard else None


def _whole_of(file: Location) -> Location:
    """The index of a shard, or the folder of an unzipped model's weights. Any other file stands alone."""
    folder = file.parent
    if (index_name := _index_name(file.name)) and (folder / index_name).file():
        return folder / index_name
    if file.name == WEIGHTS and (folder / CONFIG).file():
        return folder
    return file


def _read(location: Location, average: bool) -> Checkpoint:
    # Every source is asked about every path, so the rest is imported only for a Keras file.
    from converters.sources.keras.reading import read_checkpoint

    return read_checkpoint(location, average)
