"""Finds checkpoint prefixes, and reads the state file that says which is the latest."""

import codecs
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from converters.errors import SourceError, UsageError
from converters.sources.base import Checkpoint, Run, Step, by_number
from converters.sources.tensorflow import table
from converters.sources.tensorflow.bundle import read_bundle
from converters.sources.tensorflow.single_file import read_tables
from converters.storage import Blob, Location
from converters.storage.base import stays_inside
from converters.support import limits
from converters.support.text import some
from converters.support.untrusted import parsing

_STATE = "checkpoint"
_STATE_LINE = re.compile(r"""^[ \t]*(all_)?model_checkpoint_paths?[ \t]*:[ \t]*(["'])(.*)\2[ \t\r]*(?:#.*)?$""", re.M)
_BUNDLE_FILE = re.compile(r"(.+)\.(?:index|data-[0-9]{5}-of-[0-9]{5})")
_TABLE_SHARD = re.compile(r"(.+)-(?:[0-9]{5}|\?{5})-of-([0-9]{5})")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,30})(?:\.ckpt)?")
_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_FILES_PROBED = 50


def find_run(location: Location) -> Run | None:
    if location.entries():
        return _in_folder(location)
    if location.name in (_STATE, *_SAVED_MODEL) and location.file():
        return _in_folder(location.parent)
    prefix = _prefix(location.name.removesuffix(".meta"))
    step = _prefixes(location.parent, only=prefix).get(prefix)
    return Run([step], latest=step) if step else None


def _prefix(file_name: str) -> str:
    match = _BUNDLE_FILE.fullmatch(file_name) or _TABLE_SHARD.fullmatch(file_name)
    return match[1] if match else file_name


def _step(name: str, read: Callable[[], Checkpoint]) -> Step:
    def open_step(item: str | None, average: bool) -> Checkpoint:
        if item is not None:
            raise UsageError("A TensorFlow checkpoint has no items. Leave out --item.")
        return read()

    match = _NUMBERED.fullmatch(name)
    return Step(name, int(match[2]) if match else None, open_step)


def _prefixes(folder: Location, only: str | None = None, listed: frozenset[str] = frozenset()) -> dict[str, Step]:
    """The checkpoints that have files in a folder."""
    files = [name for name, entry in folder.entries().items() if not entry.is_folder and only in (None, _prefix(name))]
    # Hidden files are the shadows that macOS adds to archives.
    files = sorted(name for name in files if not name.startswith("._"))
    bundles = {match[1] for match in map(_BUNDLE_FILE.fullmatch, files) if match}
    steps = {prefix: _step(prefix, partial(read_bundle, folder, prefix)) for prefix in bundles}
    others = [name for name in files if _prefix(name) not in steps and not name.endswith(".meta")]
    # The old format has no suffix; only its last bytes show it.
    probed = [] if steps else others[:_FILES_PROBED]
    for name in others:
        prefix = _prefix(name)
        if prefix not in steps and (prefix in listed or (name in probed and table.is_table(folder / name))):
            shard = _TABLE_SHARD.fullmatch(name)
            names = [f"{prefix}-{at:05}-of-{shard[2]}" for at in range(int(shard[2]))] if shard else []
            steps[prefix] = _step(prefix, partial(read_tables, [folder / part for part in names or [name]]))
    return steps


def _in_folder(folder: Location) -> Run | None:
    entries = folder.entries()
    if _is_saved_model(folder):
        step = _step(folder.name, partial(_read_saved_model, folder))
        return Run([step], latest=step)
    if _is_state_file(folder / _STATE):
        return _from_state(folder)
    steps = list(_prefixes(folder).values())
    if not steps:
        # A serving folder has one SavedModel per version.
        versions = [name for name in entries if name.isdecimal() and _is_saved_model(folder / name)]
        steps = [_step(name, partial(_read_saved_model, folder / name)) for name in versions]
    if not steps:
        return None
    steps.sort(key=by_number)
    series = {match[1] if (match := _NUMBERED.fullmatch(step.name)) else step.name + "/" for step in steps}
    names = some([step.name for step in steps])
    ambiguity = f"{folder} has no state file to say which of {names} is the latest." if len(series) > 1 else None
    return Run(steps, ambiguity=ambiguity)


def _is_saved_model(folder: Location) -> bool:
    return any((folder / name).file() for name in (*_SAVED_MODEL, "variables/variables.index"))


def _read_saved_model(folder: Location) -> Checkpoint:
    if not (folder / "variables").entries():
        raise SourceError(f"{folder} has no variables. Weights that are frozen into the graph cannot be read.")
    return read_bundle(folder / "variables", "variables")


def _is_state_file(file: Location) -> bool:
    entry = file.file()
    return bool(entry and b"model_checkpoint_path" in Blob(file, 0, min(entry.size, 1024)).read())


def _from_state(folder: Location) -> Run:
    with parsing(folder / _STATE, "Mend it, or give the checkpoint's prefix as the source."):
        text = (folder / _STATE).read(limits.SETTINGS_BYTES * 10).decode("utf-8-sig")
        lines = [(bool(is_listed), _unescape(path)) for is_listed, _, path in _STATE_LINE.findall(text)]
        if not lines:
            raise ValueError("it names no checkpoint")
    latest = next((path for is_listed, path in lines if not is_listed), lines[-1][1])
    paths = [path for is_listed, path in lines if is_listed]
    names = {path: _prefix(re.split(r"[/\\]", path)[-1]) for path in [*paths, latest]}
    present = _prefixes(folder, listed=frozenset(names.values()))
    listed = {name: present.get(name) or _elsewhere(folder, path, name) for path, name in names.items()}
    # A saver drops the checkpoints that it keeps for good from its list, so those are the older ones.
    unlisted = sorted((step for name, step in present.items() if name not in listed), key=by_number)
    return Run([*unlisted, *listed.values()], latest=listed[names[latest]])


def _elsewhere(folder: Location, path: str, name: str) -> Step:
    """A listed checkpoint that is not beside the state file. Only a path that stays in the folder is followed."""
    subfolder = path.replace("\\", "/").rpartition("/")[0]
    if subfolder and stays_inside(subfolder) and (step := _prefixes(folder / subfolder, only=name).get(name)):
        return step
    step = _step(name, partial(read_bundle, folder, name))
    return replace(step, fault=lambda: "missing (the state file lists it, but its files are gone)")


def _unescape(text: str) -> str:
    return codecs.escape_decode(text.encode())[0].decode()  # type: ignore[attr-defined,no-any-return,unused-ignore]
