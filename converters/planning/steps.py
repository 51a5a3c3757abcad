"""Which steps of a run --steps, --every and --average mean."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.planning.options.values import last_count
from converters.sources import Found, Step
from converters.support.text import counted, some

# What stands for {step}: a step's number, or its name.
Label = int | float | str

_WHOLE_NUMBER = re.compile(r"[0-9]{1,30}")
_NUMBER = re.compile(r"[0-9]{1,30}(\.[0-9]+)?")
# A step's number within its name, with what may follow it. The rest of the name is its prefix.
_NUMBER_IN_NAME = re.compile(r"[0-9][0-9.]*(?:\.orbax|\.tmp|\.partial|\D*(?:\.h5|\.hdf5)?$)")


class ChosenSteps(NamedTuple):
    # By each step's name, in training order.
    labels: dict[str, Label]
    # Of the steps that were passed over.
    notices: list[str]


class Usable(NamedTuple):
    steps: list[Step]
    # Of the others.
    notices: list[str]


def choose_steps(found: Found, steps: str, every: int | None = None, flag: str = "--steps") -> ChosenSteps:
    """`steps` is all, last:N, a range A:B, or a list of numbers and names."""
    return _listed(found, steps, every, flag) if is_list(steps) else _usable_in_range(found, steps, every, flag)


def is_list(steps: str) -> bool:
    return steps != "all" and ":" not in steps


def passing_over(steps: Sequence[Step]) -> Usable:
    """The steps that are neither unfinished nor deleted."""
    usable: list[Step] = []
    names_by_fault: dict[str, list[str]] = defaultdict(list)
    for step in steps:
        if fault := step.fault():
            names_by_fault[fault].append(step.name)
        else:
            usable.append(step)
    notices = [
        f"Passed over {counted(len(names), 'step')}, {fault}: {some(names, 4)}."
        for fault, names in names_by_fault.items()
    ]
    return Usable(usable, notices)


def leading_up_to(found: Found, last: Step) -> list[Step]:
    """The steps that were saved before one, and that one. Where a folder holds several series, only its own."""
    names = [step.name for step in found.run.steps]
    steps = list(found.run.steps[: names.index(last.name) + 1])
    if found.run.ambiguity:
        return [step for step in steps if _prefix(step) == _prefix(last)]
    return steps


def _usable_in_range(found: Found, steps: str, every: int | None, flag: str) -> ChosenSteps:
    """Passes over the steps that are unfinished or deleted."""
    if found.run.ambiguity:
        raise UsageError(f"{found.run.ambiguity} Name the steps: {flag} NAME,NAME.")
    first, _, last = (part.strip() for part in steps.partition(":"))
    how_many = last_count(flag, steps)
    in_range = found.run.steps if steps == "all" or how_many else _between(found, first, last)

    usable, notices = passing_over(_multiples(in_range, every))
    if not usable:
        raise _no_step(found, f"{flag} {steps}", every, notices)
    return ChosenSteps(_labels(found, usable[-how_many:] if how_many else usable), notices)


def _listed(found: Found, steps: str, every: int | None, flag: str) -> ChosenSteps:
    """A step that is named is wanted, so one that cannot be used is kept, to fail in its turn."""
    names: set[str] = set()
    absent: dict[str, SourceError] = {}
    for entry in filter(None, map(str.strip, steps.split(","))):
        try:
            names.add(found.named(entry).name)
        except SourceError as error:
            absent[entry] = error
    if absent and not names:
        raise next(iter(absent.values()))
    chosen = _multiples([step for step in found.run.steps if step.name in names], every)
    if not chosen:
        raise _no_step(found, f"{flag} {steps}", every)
    labels = _labels(found, chosen)
    for entry in absent:
        labels[entry] = int(entry) if _WHOLE_NUMBER.fullmatch(entry) else entry
    return ChosenSteps(labels, [])


def _no_step(found: Found, choice: str, every: int | None, notices: Sequence[str] = ()) -> SourceError:
    multiple = f" and is a multiple of {every}" if every else ""
    return SourceError(f"No finished step of {found.location} is in {choice}{multiple}.", notices)


def _multiples(steps: Sequence[Step], every: int | None) -> Sequence[Step]:
    """By number, not by position: the choice then stays the same while old steps are deleted."""
    if every is None:
        return steps
    return [step for step in steps if step.number is not None and step.number % every == 0]


def _between(found: Found, first: str, last: str) -> list[Step]:
    """The steps from `first` to `last`, both included. An empty end is open."""
    steps = list(found.run.steps)
    if first:
        steps = [step for step, distance in _distances(found, steps, first) if distance >= 0]
    if last and steps:
        steps = [step for step, distance in _distances(found, steps, last) if distance <= 0]
    return steps


def _distances(found: Found, steps: Sequence[Step], end: str) -> list[tuple[Step, float]]:
    """How far each step lies after one end of a range: by number if that is a number, or else by training order."""
    if _NUMBER.fullmatch(end):
        return [(step, step.number - float(end)) for step in steps if step.number is not None]
    positions = {step.name: position for position, step in enumerate(found.run.steps)}
    end_position = positions[found.named(end).name]
    return [(step, positions[step.name] - end_position) for step in steps]


def _prefix(step: Step) -> str:
    return _NUMBER_IN_NAME.split(step.name)[0]


def _labels(found: Found, chosen: Sequence[Step]) -> dict[str, Label]:
    """Steps go by number, unless one has none or the run has several prefixes, under which numbers can repeat."""
    prefixes = {_prefix(step) for step in found.run.steps}
    numbers = {step.name: step.number for step in found.run.steps if step.number is not None}
    if len(prefixes) > 1 or any(step.name not in numbers for step in found.run.steps):
        return {step.name: step.name for step in chosen}
    return {step.name: numbers[step.name] for step in chosen}
