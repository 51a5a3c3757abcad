"""Tells runs, steps and trees apart, and finished saves from unfinished ones."""

import re
from collections import defaultdict
from functools import cache, partial

from converters.sources.base import Run, Step, by_number
from converters.sources.orbax import items, msgpack
from converters.sources.orbax.stores import MANIFEST
from converters.sources.orbax.tree import COMMIT_RECORD, MARKERS, commit_record, is_tree, process_folders
from converters.storage import Location
from converters.support.text import some

_TEMPORARY = r"\.orbax-checkpoint-tmp(?:-[0-9]+)?|\.partial_save|\.tmp-[0-9]+"
_STEP = re.compile(
    r"(?P<prefix>.*?)(?P<number>[0-9]{1,30}(?:\.[0-9]{1,30})?(?:e[-+]?[0-9]{1,2})?)"
    rf"(?:\.(?:msgpack|orbax|ckpt|flax))?(?:{_TEMPORARY})?"
)
_UNFINISHED = re.compile(rf".*(?:{_TEMPORARY})|checkpoint_tmp")
_FOLDERS_PROBED = 8


def find_run(location: Location) -> Run | None:
    if location.file():
        if location.name in MARKERS and is_tree(location.parent):
            return _single(location.parent)
        return _single(location) if msgpack.is_msgpack(location) else None
    entries = location.entries()
    # One host's store lacks the other hosts' shards.
    if entries and process_folders([location.name]):
        return _single(location.parent)
    if is_tree(location):
        return _single(location)
    is_step = COMMIT_RECORD in entries or "orbax.checkpoint" in entries
    if not is_step and (run := _numbered_steps(location)):
        return run
    if not is_step and "checkpoints" in entries and (run := _numbered_steps(location / "checkpoints")):
        return run
    return _single(location) if items.list_items(location) else None


def _number(name: str) -> int | float | None:
    match = _STEP.fullmatch(name)
    if match is None or msgpack.SHARD.fullmatch(name):
        return None
    return int(match["number"]) if match["number"].isdecimal() else float(match["number"])


def _step(location: Location, named_by: Location, manager: Location | None) -> Step:
    opener = partial(items.open_item, location, manager)
    return Step(named_by.name, _number(named_by.name), opener, cache(partial(_fault, location)))


def _single(location: Location) -> Run:
    is_item = _number(location.name) is None and not location.file() and not (location / COMMIT_RECORD).file()
    named_by = location.parent if is_item and _number(location.parent.name) is not None else location
    step = _step(location, named_by, None)
    return Run([step], latest=step)


def _numbered_steps(folder: Location) -> Run | None:
    series: dict[str, list[Step]] = defaultdict(list)
    for name in folder.entries():
        if _number(name) is not None and (match := _STEP.fullmatch(name)):
            series[match["prefix"]].append(_step(folder / name, folder / name, folder))
    for steps in series.values():
        steps.sort(key=by_number)
    # Logs and samples are numbered too.
    real = [steps for steps in series.values() if any(_is_checkpoint(folder / s.name) for s in reversed(steps))]
    if not real:
        return None
    last_names = [steps[-1].name for steps in real]
    ambiguity = f"{folder} holds several series of checkpoints, ending in {some(last_names)}." if real[1:] else None
    steps = sorted((step for steps in real for step in steps), key=by_number)
    return Run(steps, ambiguity=ambiguity, passed_over=partial(_unnumbered, folder))


def _unnumbered(folder: Location) -> list[str]:
    names = [name for name, entry in folder.entries().items() if entry.is_folder and _number(name) is None]
    names = [name for name in sorted(names) if not _UNFINISHED.fullmatch(name)][:_FOLDERS_PROBED]
    return [name for name in names if (folder / name / COMMIT_RECORD).file() or is_tree(folder / name)]


def _is_checkpoint(location: Location) -> bool:
    if location.file():
        return msgpack.is_msgpack(location)
    is_marked = _UNFINISHED.fullmatch(location.name) or (location / COMMIT_RECORD).file()
    return bool(is_marked or is_tree(location) or items.list_items(location))


def _fault(location: Location) -> str | None:
    if _UNFINISHED.fullmatch(location.name) or _UNFINISHED.fullmatch(location.parent.name):
        return "unfinished (it still has its temporary name)"
    if location.file():
        return None
    record = commit_record(location)
    if "commit_timestamp_nsecs" in record:
        return "unfinished (the save was never committed)" if record["commit_timestamp_nsecs"] is None else None
    trees = [location] if is_tree(location) else [paths[0] for paths in items.list_items(location).values()]
    for tree in trees:
        entries = tree.entries()
        if _UNFINISHED.fullmatch(tree.name) or (process_folders(entries) and MANIFEST not in entries):
            return f"unfinished (the hosts' data was never merged: {MANIFEST} is missing)"
    return None if trees else "unfinished (it holds no arrays)"
