"""Tells finished saves from unfinished ones.

Orbax either writes under a temporary name and renames, or, as on GCS, writes under the final name and adds
commit_success.txt. Later releases also stamp the time of the commit into _CHECKPOINT_METADATA. Copies often lack both
files, so a save that has neither is judged by what it holds.
"""

from collections.abc import Callable
from contextlib import suppress

from converters.errors import SourceError
from converters.sources.orbax import folders, side_files
from converters.sources.orbax.folders import COMMIT_FILE, COMMIT_RECORD, MSGPACK_TREE, TREE_METADATA, V1_INDICATOR
from converters.sources.orbax.stores import MANIFEST
from converters.sources.orbax.tree import read_tree
from converters.storage import Location

_TEMPORARY = "it still has its temporary name"
_NOT_COMMITTED = "the save was never committed"
_NO_LIST = "the list of its arrays was never written"
# Orbax writes these early in a save, and the list of arrays late.
_EARLY_FILES = ("array_metadatas", "_sharding")


def fault(location: Location, run_has_commit_files: Callable[[], bool] = lambda: False) -> str | None:
    """Why a step, an item or a msgpack file is unfinished. None if it is finished."""
    reason = _why_unfinished(location, run_has_commit_files)
    return f"unfinished ({reason})" if reason else None


def has_commit_files(steps: list[Location]) -> bool:
    """Whether the writer of these steps, which are in training order, marks each finished one with a file."""
    return any((step / COMMIT_FILE).file() for step in steps[-folders.FOLDERS_PROBED :])


def _why_unfinished(location: Location, run_has_commit_files: Callable[[], bool]) -> str | None:
    real = location.resolved()
    if any(map(folders.has_temporary_name, (location, real, real.parent))):
        return _TEMPORARY
    if _is_known_uncommitted(real) or _is_known_uncommitted(real.parent):
        return _NOT_COMMITTED
    if location.file():
        return None
    # An item is finished only when its whole step is.
    step = real.parent if _is_marked_as_step(real.parent) else location
    if _is_committed(step):
        return None
    return _judge_by_content(step, run_has_commit_files)


def _is_marked_as_step(folder: Location) -> bool:
    return any((folder / name).file() for name in (COMMIT_RECORD, COMMIT_FILE, V1_INDICATOR))


def _is_known_uncommitted(folder: Location) -> bool:
    record = side_files.commit_record(folder)
    return record is not None and record.committed_at is None


def _is_committed(folder: Location) -> bool:
    if record := side_files.commit_record(folder):
        return record.committed_at is not None
    return bool((folder / COMMIT_FILE).file())


def _judge_by_content(step: Location, run_has_commit_files: Callable[[], bool]) -> str | None:
    """A step with no sign of a commit is an old save, a copy, another program's work, or a save that died."""
    # Here Orbax would have left a sign, had it finished.
    expects_commit = _is_marked_as_step(step) or run_has_commit_files()
    if folders.is_tree(step):
        return _judge_tree(step, expects_commit)
    for item in folders.subfolders(step):
        if reason := _judge_item(item, expects_commit):
            return reason
    return None if folders.list_items(step) else "it holds no arrays"


def _judge_item(item: Location, expects_commit: bool) -> str | None:
    if folders.has_temporary_name(item):
        return "one of its items still has its temporary name"
    if _is_known_uncommitted(item):
        return _NOT_COMMITTED
    if _is_committed(item):
        return None
    if folders.is_tree(item):
        return _judge_tree(item, expects_commit)
    entries = item.entries()
    if any(name in entries for name in _EARLY_FILES):
        return _NO_LIST
    if expects_commit and not entries:
        return "one of its items is empty"
    return None


def _judge_tree(tree: Location, expects_commit: bool) -> str | None:
    entries = tree.entries()
    if folders.process_folders(entries) and MANIFEST not in entries:
        return f"the hosts' data was never merged: {MANIFEST} is missing"
    is_listed = TREE_METADATA in entries or (tree / MSGPACK_TREE).file()
    # Plain zarr folders never have a list, so its absence needs a second sign.
    if not is_listed and (expects_commit or any(name in entries for name in _EARLY_FILES) or _is_half_moved(tree)):
        return _NO_LIST
    # The hosts' stores are merged after all data is written.
    if folders.process_folders(entries):
        return None
    # On GCS every release writes under the final name, and early ones write the list before the data.
    may_have_died = expects_commit or str(tree).startswith("gs://")
    if may_have_died and not _holds_all_its_data(tree, may_omit_zeros=not is_listed):
        return "it has no commit marker, and some of its data is missing"
    return None


def _is_half_moved(step: Location) -> bool:
    """Whether T5X's temporary folder still lies beside the step. In a bucket, it is renamed file by file."""
    with suppress(SourceError):  # The user may have no right to list the parent.
        return any(name.startswith(f"{step.name}.tmp-") for name in step.parent.entries())
    return False


def _holds_all_its_data(tree: Location, may_omit_zeros: bool) -> bool:
    """Whether every chunk of every array is stored. Only listings and metadata are read."""
    try:
        chunks = (chunk for array in read_tree(tree).arrays.values() for chunk in array.chunks())
        return all(may_omit_zeros or not chunk.implied for chunk in chunks)
    except SourceError:
        return False
