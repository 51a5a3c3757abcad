"""Tells from its listing what a folder is: a tree of arrays, a step that holds items, or neither."""

import re
from collections.abc import Iterable

from converters.sources.orbax import msgpack, zarr
from converters.sources.orbax.stores import MANIFEST
from converters.storage import Location

TREE_METADATA = "_METADATA"
MSGPACK_TREE = "checkpoint"
COMMIT_RECORD = "_CHECKPOINT_METADATA"
COMMIT_FILE = "commit_success.txt"
# The v1 API creates this file when a save starts.
V1_INDICATOR = "orbax.checkpoint"

# What Orbax, its partial saves and T5X add to a name until the save is done.
TEMPORARY_SUFFIX = r"\.orbax-checkpoint-tmp-?[0-9]*|\.partial_save|\.pending_[0-9]+_[0-9a-f]+|\.tmp-[0-9]+"
# A listing may be huge, and each look into a subfolder is a request to a bucket.
FOLDERS_PROBED = 8

_TEMPORARY_NAME = re.compile(rf".*(?:{TEMPORARY_SUFFIX})|checkpoint_tmp")


def has_temporary_name(location: Location) -> bool:
    return bool(_TEMPORARY_NAME.fullmatch(location.name))


def process_folders(names: Iterable[str]) -> list[str]:
    """The OCDBT stores that single hosts wrote."""
    return sorted(name for name in names if name.startswith("ocdbt.process_"))


def subfolders(folder: Location) -> list[Location]:
    return [folder / name for name, entry in sorted(folder.entries().items()) if entry.is_folder]


def is_tree(folder: Location) -> bool:
    entries = folder.entries()
    if TREE_METADATA in entries or MANIFEST in entries or process_folders(entries):
        return True
    if MSGPACK_TREE in entries and msgpack.is_msgpack(folder / MSGPACK_TREE):
        return True
    probed = sorted(name for name, entry in entries.items() if entry.is_folder)[:FOLDERS_PROBED]
    return any((folder / name / key).file() for name in probed for key in zarr.METADATA_KEYS)


def list_items(step: Location) -> dict[str, Location]:
    """Each item's folder or msgpack file. An item that is spread over several files gives its first."""
    items: dict[str, Location] = {}
    for name, entry in sorted(step.entries().items()):
        if entry.is_folder:
            if is_tree(step / name):
                items[name] = step / name
        elif shard := msgpack.SHARD.fullmatch(name):
            items.setdefault(shard["stem"], step / name)
        elif name.endswith(".msgpack"):
            items[name.removesuffix(".msgpack")] = step / name
    return items
