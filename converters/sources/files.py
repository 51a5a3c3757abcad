"""Steps for the formats that keep a checkpoint in one file."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from converters.errors import UsageError
from converters.sources.base import Checkpoint, Run, Step, by_number
from converters.storage import Location
from converters.support.text import some

# `ckpt_100.npz`, or big_vision's `checkpoint.npz-100`. The digits after a decimal point are a loss, not a step.
_NUMBERED = re.compile(r"(?P<prefix>.*?)(?<![0-9])(?<![0-9]\.)(?P<number>[0-9]{1,30})(?P<suffix>(\.[a-z][a-z0-9]*)*)")

# Takes the file, and whether moving averages are wanted.
Reader = Callable[[Location, bool], Checkpoint]


class _StepName(NamedTuple):
    # The name without its number.
    series: str
    number: int


def _parse(name: str) -> _StepName | None:
    match = _NUMBERED.fullmatch(name)
    if match is None or match["prefix"].endswith(".h"):  # The 5 of `.h5` is no step.
        return None
    return _StepName(match["prefix"] + match["suffix"], int(match["number"]))


def single_step(file: Location, read: Reader) -> Run:
    step = _step(file, read)
    return Run([step], latest=step)


def numbered_steps(folder: Location, names: Iterable[str], read: Reader) -> Run | None:
    """The run that these files of a folder form. None if none of them has a number."""
    parsed = {name: _parse(name) for name in sorted(names)}
    steps = sorted((_step(folder / name, read) for name in parsed if parsed[name]), key=by_number)
    if not steps:
        return None
    last_of_series = {name.series: step.name for step in steps if (name := parsed[step.name])}
    ambiguity = None
    if len(last_of_series) > 1:
        ambiguity = f"{folder} holds several series of checkpoints, ending in {some(list(last_of_series.values()))}."
    return Run(steps, ambiguity=ambiguity, passed_over=lambda: [name for name in parsed if not parsed[name]])


def _step(file: Location, read: Reader) -> Step:
    name = _parse(file.name)
    return Step(file.name, name.number if name else None, partial(_open, file, read))


def _open(file: Location, read: Reader, item: str | None, average: bool) -> Checkpoint:
    if item is not None:
        raise UsageError(f"{file} is a single tree, with no item {item}. Leave out --item.")
    return read(file, average)
