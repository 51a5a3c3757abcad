"""Tells runs, steps and items apart, and puts a run's steps in order."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from converters.errors import SourceError
from converters.sources.base import Checkpoint, Run, Step, by_number
from converters.sources.orbax import commits, folders, items, msgpack
from converters.sources.orbax.folders import COMMIT_RECORD, MSGPACK_TREE, TREE_METADATA, V1_INDICATOR
from converters.sources.orbax.stores import MANIFEST
from converters.storage import Location
from converters.support.text import some

_STEP_NAME = re.compile(
    r"(?P<prefix>.*?)(?P<number>[0-9]{1,30}(?:\.[0-9]{1,30})?(?:e[-+]?[0-9]{1,2})?)"
    rf"(?:\.(?:msgpack|orbax|ckpt|flax))?(?:{folders.TEMPORARY_SUFFIX})?"
)
# A user who gives one of these files means the tree that it lies in.
_FILES_OF_A_TREE = (TREE_METADATA, MANIFEST, MSGPACK_TREE, "_sharding", COMMIT_RECORD)
# Where a run may keep its steps. In reinforcement learning, the actor is the model that is being tuned.
_ACTOR, _CRITIC = "actor", "critic"
_FOLDERS_OF_STEPS = ("checkpoints", _ACTOR)


class _StepName(NamedTuple):
    """`ckpt_0100` has the prefix `ckpt_` and the number 100. Flax also allows floats."""

    prefix: str
    number: int | float


def find_run(location: Location) -> Run | None:
    """The steps at a path, which may be a run, a step, an item or one of a tree's files."""
    if location.file():
        if location.name in _FILES_OF_A_TREE and folders.is_tree(location.parent):
            return _single_step(location.parent)
        return _single_step(location) if msgpack.is_msgpack(location) else None
    entries = location.entries()
    # One host's store lacks the other hosts' shards, so the whole tree is read.
    if entries and folders.process_folders([location.name]):
        return _single_step(location.parent)
    if folders.is_tree(location):
        return _single_step(location)
    is_step = COMMIT_RECORD in entries or V1_INDICATOR in entries
    if not is_step:
        if run := _numbered_steps(location):
            return run
        for name in _FOLDERS_OF_STEPS:
            is_folder_of_steps = name in entries and not folders.is_tree(location / name)
            if is_folder_of_steps and (run := _numbered_steps(location / name)):
                return _beside_a_critic(run) if name == _ACTOR and _CRITIC in entries else run
    # A save that died early has no item yet, and is still reported as unfinished.
    if folders.list_items(location) or (is_step and commits.fault(location)):
        return _single_step(location)
    return None


def _beside_a_critic(run: Run) -> Run:
    """The actor's run, whose steps say that there was a choice."""
    notice = f"Took the steps in {_ACTOR}, the model that was tuned. For the value model, give its {_CRITIC} folder."

    def open_step(step: Step, item: str | None, average: bool) -> Checkpoint:
        return items.with_notice(step.open(item, average), notice)

    return replace(run, steps=[replace(step, open=partial(open_step, step)) for step in run.steps])


def _parse(name: str) -> _StepName | None:
    match = _STEP_NAME.fullmatch(name)
    if match is None or msgpack.SHARD.fullmatch(name):
        return None
    digits = match["number"]
    return _StepName(match["prefix"], int(digits) if digits.isdecimal() else float(digits))


def _step(name: str, location: Location, run: Location | None, run_has_commit_files: Callable[[], bool]) -> Step:
    parsed = _parse(name)
    return Step(
        name,
        number=parsed.number if parsed else None,
        open=partial(items.open_item, location, run),
        fault=cache(partial(commits.fault, location, run_has_commit_files)),
    )


def _single_step(location: Location) -> Run:
    """A run of one step. An item takes the name of the step that it lies in."""
    may_be_item = not (_parse(location.name) or location.file() or (location / COMMIT_RECORD).file())
    whole_step = location.parent if may_be_item and _parse(location.parent.name) else location
    step = _step(whole_step.name, location, None, partial(_series_has_commit_files, whole_step))
    return Run([step], latest=step)


def _series_has_commit_files(step: Location) -> bool:
    """Asks the steps beside this one, so that it is judged as it would be in its run."""
    if name := _parse(step.name):
        with suppress(SourceError):  # The user may have no right to list the parent.
            return commits.has_commit_files(_series(step.parent).get(name.prefix, []))
    return False


def _series(folder: Location) -> dict[str, list[Location]]:
    """Whatever is numbered in a folder, by prefix and in training order."""
    numbered = [(parsed, name) for name in folder.entries() if (parsed := _parse(name))]
    series = defaultdict(list)
    for parsed, name in sorted(numbered):
        series[parsed.prefix].append(folder / name)
    return series


def _numbered_steps(folder: Location) -> Run | None:
    steps: list[Step] = []
    last_names = []
    for series in _series(folder).values():
        # Logs and samples are numbered too.
        if any(map(_is_checkpoint, reversed(series))):
            has_commit_files = cache(partial(commits.has_commit_files, series))
            steps += [_step(location.name, location, folder, has_commit_files) for location in series]
            last_names.append(series[-1].name)
    if not steps:
        return None
    ambiguity = None
    if len(last_names) > 1:
        ambiguity = f"{folder} holds several series of checkpoints, ending in {some(last_names)}."
    return Run(sorted(steps, key=by_number), ambiguity=ambiguity, passed_over=partial(_unnumbered, folder))


def _unnumbered(folder: Location) -> list[str]:
    """The names of the checkpoints that have no number, such as `best`."""
    candidates = [
        subfolder
        for subfolder in folders.subfolders(folder)
        if not _parse(subfolder.name) and not folders.has_temporary_name(subfolder)
    ]
    probed = candidates[: folders.FOLDERS_PROBED]
    return [each.name for each in probed if (each / COMMIT_RECORD).file() or folders.is_tree(each)]


def _is_checkpoint(location: Location) -> bool:
    """Whether a save wrote this, finished or not."""
    if location.file():
        return msgpack.is_msgpack(location)
    if folders.has_temporary_name(location) or (location / COMMIT_RECORD).file() or (location / V1_INDICATOR).file():
        return True
    return folders.is_tree(location) or bool(folders.list_items(location))
