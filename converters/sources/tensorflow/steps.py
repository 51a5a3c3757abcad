"""Finds checkpoints by their prefix, the name that all files of one checkpoint start with."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from converters.errors import SourceError, UsageError
from converters.sources.base import Checkpoint, Run, Step, by_number
from converters.sources.tensorflow import state_file, table
from converters.sources.tensorflow.bundle import read_bundle
from converters.sources.tensorflow.single_file import read_tables
from converters.storage import Location
from converters.storage.base import stays_inside
from converters.support.text import some

_BUNDLE_FILE = re.compile(r"(?P<prefix>.+)\.(?:index|data-[0-9]{5}-of-[0-9]{5})")
_TABLE_SHARD = re.compile(r"(?P<prefix>.+)-(?:[0-9]{5}|\?{5})-of-(?P<count>[0-9]{5})")
_NUMBERED = re.compile(r"(?P<series>.*?)(?P<number>[0-9]{1,30})(?:\.ckpt)?")
# A sharded save writes one bundle per device as `<prefix>_temp/part-*`, and merges them when all are done.
_TEMPORARY_FOLDER = re.compile(r".+_temp(_[0-9a-f]+)?")
_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_FILES_PROBED = 50


def find_run(location: Location) -> Run | None:
    """The checkpoints at a path, which may be a folder, a prefix or one of a checkpoint's files."""
    if location.entries():
        return _in_folder(location)
    if location.name in (state_file.NAME, *_SAVED_MODEL) and location.file():
        return _in_folder(location.parent)
    step = _with_prefix(location.parent, _prefix(location.name.removesuffix(".meta")))
    return Run([step], latest=step) if step else None


def _in_folder(folder: Location) -> Run | None:
    if _is_saved_model(folder):
        step = _saved_model(folder)
        return Run([step], latest=step)
    if state_file.is_state_file(folder / state_file.NAME):
        return _from_state_file(folder)
    found = _checkpoints(folder, _files(folder))
    steps = [_unless_half_saved(step, folder) for step in found.values()] or _served_versions(folder)
    if not steps:
        return None
    steps.sort(key=by_number)
    if _are_one_series(steps):
        return Run(steps)
    names = some([step.name for step in steps])
    return Run(steps, ambiguity=f"{folder} has no state file to say which of {names} is the latest.")


def _are_one_series(steps: list[Step]) -> bool:
    """Whether the names differ only in their numbers, so that the highest is the latest."""
    if len(steps) == 1:
        return True
    matches = [_NUMBERED.fullmatch(step.name) for step in steps]
    return all(matches) and len({match["series"] for match in matches if match}) == 1


def _step(name: str, read: Callable[[], Checkpoint]) -> Step:
    def open_step(item: str | None, average: bool) -> Checkpoint:
        if item is not None:
            raise UsageError("A TensorFlow checkpoint has no items. Leave out --item.")
        return read()

    numbered = _NUMBERED.fullmatch(name)
    return Step(name, int(numbered["number"]) if numbered else None, open_step)


def _prefix(file_name: str) -> str:
    match = _BUNDLE_FILE.fullmatch(file_name) or _TABLE_SHARD.fullmatch(file_name)
    return match["prefix"] if match else file_name


def _files(folder: Location) -> list[str]:
    """The names of a folder's files, without the shadows that macOS adds to archives."""
    names = (name for name, entry in folder.entries().items() if not entry.is_folder)
    return sorted(name for name in names if not name.startswith("._"))


def _with_prefix(folder: Location, prefix: str) -> Step | None:
    files = [name for name in _files(folder) if _prefix(name) == prefix]
    return _checkpoints(folder, files).get(prefix)


def _checkpoints(folder: Location, files: list[str], known_prefixes: Collection[str] = ()) -> dict[str, Step]:
    """The checkpoints that these files belong to, by prefix."""
    bundles = {_prefix(name) for name in files if _BUNDLE_FILE.fullmatch(name)}
    steps = {prefix: _bundle(folder, prefix) for prefix in bundles}
    others = [name for name in files if _prefix(name) not in bundles and not name.endswith(".meta")]
    # The old format has no suffix, and only a file's last bytes show it. To save reads, few are tried.
    probed = [] if bundles else others[:_FILES_PROBED]
    for name in others:
        prefix = _prefix(name)
        if prefix in steps:
            continue
        if prefix in known_prefixes or (name in probed and table.is_table(folder / name)):
            steps[prefix] = _step(prefix, partial(read_tables, _all_tables(folder, name)))
    return steps


def _bundle(folder: Location, prefix: str) -> Step:
    step = _step(prefix, partial(read_bundle, folder, prefix))
    if prefix.startswith("part-") and _TEMPORARY_FOLDER.fullmatch(folder.name):
        return replace(step, fault=lambda: "unfinished (it is one device's part of a save that was never merged)")
    return step


def _unless_half_saved(step: Step, folder: Location) -> Step:
    """For a step that no state file lists as saved. TensorFlow moves the data into place, and then writes the index."""

    def fault() -> str | None:
        index = (folder / f"{step.name}.index").file()
        if index and index.size:
            return step.fault()
        if any(_BUNDLE_FILE.fullmatch(name) and _prefix(name) == step.name for name in _files(folder)):
            return f"unfinished ({step.name}.index is missing or empty; if the save did end, copy it again)"
        return step.fault()  # The old format has no index.

    return replace(step, fault=fault)


def _all_tables(folder: Location, name: str) -> list[Location]:
    """All files of the checkpoint that one table belongs to. They are not listed, so that a lost one is noticed."""
    shard = _TABLE_SHARD.fullmatch(name)
    if shard is None:
        return [folder / name]
    prefix, count = shard["prefix"], shard["count"]
    return [folder / f"{prefix}-{index:05}-of-{count}" for index in range(int(count))] or [folder / name]


def _is_saved_model(folder: Location) -> bool:
    return any((folder / name).file() for name in (*_SAVED_MODEL, "variables/variables.index"))


def _saved_model(folder: Location) -> Step:
    def read() -> Checkpoint:
        if not (folder / "variables").entries():
            raise SourceError(f"{folder} has no variables. Weights that are frozen into the graph cannot be read.")
        return read_bundle(folder / "variables", "variables")

    return _step(folder.name, read)


def _served_versions(folder: Location) -> list[Step]:
    """A serving folder has one SavedModel per version."""
    versions = [folder / name for name in folder.entries() if name.isdecimal()]
    return [_saved_model(version) for version in versions if _is_saved_model(version)]


def _from_state_file(folder: Location) -> Run:
    state = state_file.read(folder / state_file.NAME)
    prefix_of = {path: _prefix(re.split(r"[/\\]", path)[-1]) for path in [*state.listed, state.latest]}
    present = _checkpoints(folder, _files(folder), known_prefixes=set(prefix_of.values()))
    listed = {prefix: present.get(prefix) or _elsewhere(folder, path, prefix) for path, prefix in prefix_of.items()}
    # A saver drops the checkpoints that it keeps for good from its list, so those are the older ones.
    unlisted = [_unless_half_saved(step, folder) for prefix, step in present.items() if prefix not in listed]
    unlisted.sort(key=by_number)
    return Run([*unlisted, *listed.values()], latest=listed[prefix_of[state.latest]])


def _elsewhere(folder: Location, path: str, prefix: str) -> Step:
    """A listed checkpoint that is not beside the state file. Only a path that stays in the folder is followed."""
    subfolder = path.replace("\\", "/").rpartition("/")[0]
    if subfolder and stays_inside(subfolder) and (step := _with_prefix(folder / subfolder, prefix)):
        return step
    return replace(_bundle(folder, prefix), fault=lambda: "missing (the state file lists it, but its files are gone)")
