"""The steps of a big_vision run, which has plain zarr folders and no commit marker inside them.

A step is `checkpoint.bv-000001000`, with `-tmp` behind it if it is not to be kept. Once its save is done, the rest of
that name is written to `checkpoint.bv-LAST`.
"""

import re
from collections.abc import Iterable
from functools import cache, partial

from converters.errors import SourceError
from converters.sources.base import Run, Step, by_number
from converters.sources.orbax import commits, items
from converters.sources.orbax.tree import LEVEL_SEPARATOR
from converters.storage import Location
from converters.support.text import some

_LAST = "-LAST"
_SUFFIX = re.compile(r"(?P<number>[0-9]{9,30})(-tmp)?")
_STEP_NAME = re.compile(rf"(?P<series>.+)-{_SUFFIX.pattern}")
_LONGEST_POINTER = 100


def find_run(location: Location) -> Run | None:
    """The steps at a path: a work folder, a step, a -LAST file, or the start that the names of those two share."""
    if location.file():
        is_pointer = location.name.endswith(_LAST)
        return _run(location.parent, [location.name.removesuffix(_LAST)]) if is_pointer else None
    entries = location.entries()
    if not entries:
        has_pointer = (location.parent / (location.name + _LAST)).file()
        return _run(location.parent, [location.name]) if has_pointer else None
    if (name := _STEP_NAME.fullmatch(location.name)) and _has_its_arrays(location):
        step = _step(location, int(name["number"]), location.parent / (name["series"] + _LAST))
        return Run([step], latest=step)
    series = {name["series"] for name in map(_STEP_NAME.fullmatch, entries) if name}
    return _run(location, series)


def _has_its_arrays(step: Location) -> bool:
    return any(LEVEL_SEPARATOR in name for name in step.entries())


def _run(folder: Location, series: Iterable[str]) -> Run | None:
    runs = [steps for name in sorted(series) if (steps := _steps(folder, name))]
    if not runs:
        return None
    ambiguity = None
    if len(runs) > 1:
        ambiguity = f"{folder} holds several series of checkpoints, ending in {some([run[-1].name for run in runs])}."
    return Run(sorted((step for run in runs for step in run), key=by_number), ambiguity=ambiguity)


def _steps(folder: Location, series: str) -> list[Step]:
    """Those of one series, in training order. Empty if another program has numbered its folders like this."""
    pointer = folder / (series + _LAST)
    names = set(folder.entries())
    if last := _last_finished(pointer):
        names.add(f"{series}-{last[0]}")  # If it is gone, that is reported and not passed over in silence.
    parsed = [name for name in map(_STEP_NAME.fullmatch, names) if name and name["series"] == series]
    steps = sorted((_step(folder / name[0], int(name["number"]), pointer) for name in parsed), key=by_number)
    is_big_vision = last or any(_has_its_arrays(folder / step.name) for step in steps[:1])
    return steps if is_big_vision else []


def _last_finished(pointer: Location) -> re.Match[str] | None:
    """What the -LAST file says. None if there is none, as in a copy of a single step."""
    if not pointer.file():
        return None
    suffix = _SUFFIX.fullmatch(pointer.head(_LONGEST_POINTER).decode(errors="replace").strip())
    if suffix is None:
        pointer.refuse_pointer()
        raise SourceError(f"{pointer} does not hold a step's number, such as 000001000. Copy it again, or delete it.")
    return suffix


def _step(location: Location, number: int, pointer: Location) -> Step:
    return Step(
        location.name,
        number,
        open=partial(items.open_item, location, None),
        fault=cache(partial(_fault, location, number, pointer)),
    )


def _fault(step: Location, number: int, pointer: Location) -> str | None:
    if not step.entries():
        return "deleted"
    last = _last_finished(pointer)
    if last is None:
        return commits.fault(step)
    if number > int(last["number"]):
        return f"unfinished ({pointer.name} names the earlier step {int(last['number'])})"
    return None
