"""Applies --average: chooses the steps, checks that they fit together, and gives one checkpoint of their mean."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from converters.core import dtypes
from converters.derive.average import Room, mean
from converters.derive.quantized.suspects import possible_codes
from converters.engine.memory_limit import DEFAULT_LIMIT
from converters.errors import SourceError, UsageError
from converters.planning.options import Options
from converters.planning.options.values import last_count
from converters.planning.steps import ChosenSteps, choose_steps, leading_up_to, passing_over
from converters.sources import Array, Checkpoint, Chunk, Found, Step
from converters.sources.base import digest
from converters.sources.selection import ChosenStep
from converters.storage import Local, locate
from converters.support.text import counted, fold_remarks, some, some_names
from converters.weights import selection
from converters.weights.selection import Weight

_FLAG = "--average"
# The part of --max-memory for the stored chunks behind one chunk of a mean. Several of those are open at once.
_MEMORY_SHARE = 0.05


class Window(NamedTuple):
    """The steps of one mean, in training order."""

    steps: Sequence[Step]
    # Of the steps among them that were passed over.
    notices: Sequence[str] = ()

    @classmethod
    def named(cls, found: Found, names: Sequence[str]) -> "Window":
        """Raises SourceError if one of the steps is absent or unfinished."""
        try:
            return cls([found.step(name).step for name in names])
        except SourceError as error:
            raise SourceError(f"The mean needs each of the steps {some(names)}. {error}") from error


def last_step(found: Found, options: Options) -> ChosenStep:
    """The step that the options choose. For a mean that is the last of its steps."""
    if options.average is None or options.step is not None:
        return found.step(options.step)
    if last_count(_FLAG, options.average) and not found.run.ambiguity:
        return found.step(None)
    return ChosenStep(_listed_or_in_range(found, options.average).steps[-1], notices=[])


def window_of(found: Found, last: Step, wanted: str) -> Window:
    """The steps that --average means. With last:N, they end at `last`."""
    count = last_count(_FLAG, wanted)
    if count is None:
        return _listed_or_in_range(found, wanted)
    steps = _last_finished(found, last, count)
    usable = passing_over(steps)
    if len(usable.steps) < count:
        names = [step.name for step in usable.steps]
        raise SourceError(
            f"{_FLAG} {wanted} needs {count} finished steps, but {found.location} has only {len(names)} up to "
            f"{last.name}: {some(names)}. Give a smaller number, or the folder of a run that has more."
        )
    return Window(usable.steps, usable.notices)


def with_full_windows(found: Found, chosen: ChosenSteps, wanted: str) -> ChosenSteps:
    """Leaves out of a batch the run's first steps, which have too few before them.

    A shorter window would not do: as old steps are deleted, it would outdate the exports of full ones.
    """
    count = last_count(_FLAG, wanted)
    assert count is not None
    labels = dict(chosen.labels)
    early = []
    for name in chosen.labels:
        steps = _last_finished(found, found.named(name), count)
        if len(passing_over(steps).steps) < count:
            early.append(name)
            del labels[name]
    if not early:
        return chosen
    if not labels:
        raise SourceError(f"No chosen step of {found.location} has enough before it for {_FLAG} {wanted}.")
    notice = f"Passed over {counted(len(early), 'step')}, with too few before for {_FLAG} {wanted}: {some(early, 4)}."
    return ChosenSteps(labels, [*chosen.notices, notice])


def _listed_or_in_range(found: Found, wanted: str) -> Window:
    chosen = choose_steps(found, wanted, flag=_FLAG)
    return Window(Window.named(found, list(chosen.labels)).steps, chosen.notices)


def _last_finished(found: Found, last: Step, count: int) -> list[Step]:
    """The steps up to `last`, from as far back as it takes to hold so many finished ones."""
    steps = []
    for step in reversed(leading_up_to(found, last)):
        steps.append(step)
        if not step.fault():
            count -= 1
        if not count:
            break
    return steps[::-1]


def open_mean(window: Window, options: Options) -> Checkpoint:
    """The last step's checkpoint, with means in place of its floats. Only those that are exported are ever read."""
    by_step = {step.name: step.open(options.item, options.ema) for step in window.steps}
    _require_same_weights(by_step, options)
    *earlier, last = by_step.values()

    memory = int((options.max_memory or DEFAULT_LIMIT) * _MEMORY_SHARE)
    scratch = locate(options.scratch) if options.scratch else None
    room = Room(memory, scratch.path if isinstance(scratch, Local) else None)
    arrays = {name: _averaged(array, by_step, room) for name, array in last.arrays.items()}
    own_notices = dict.fromkeys(notice for checkpoint in by_step.values() for notice in checkpoint.notices)
    averaged = f"The weights are the mean of {counted(len(by_step), 'step')}: {some(list(by_step))}."
    return replace(
        last,
        arrays=arrays,
        fingerprint=lambda: digest([checkpoint.fingerprint() for checkpoint in by_step.values()]),
        notices=(*window.notices, averaged, *own_notices),
        averaged_with=tuple(earlier),
    )


def _averaged(array: Array, by_step: Mapping[str, Checkpoint], room: Room) -> Array:
    if array.damage or _is_whole_number(array):
        return array
    difference = _difference(array.name, by_step)
    if not difference and dtypes.is_castable(array.dtype):
        return mean([checkpoint.arrays[array.name] for checkpoint in by_step.values()], room)

    # This is no weight, so it does harm only if a mapping asks for it.
    def refuse() -> Sequence[Chunk]:
        why = difference or f"is {dtypes.name(array.dtype)}"
        raise SourceError(f"{array.name} {why}, so it cannot be averaged. Leave it out with --ignore.")

    return replace(array, chunks=refuse)


def _is_whole_number(array: Array) -> bool:
    """NumPy does not count int4 among its integers."""
    return dtypes.is_integer(array.dtype) or "int" in dtypes.name(array.dtype)


def _require_same_weights(by_step: Mapping[str, Checkpoint], options: Options) -> None:
    items = {checkpoint.item for checkpoint in by_step.values()}
    if len(items) > 1:
        raise UsageError("The steps keep their weights in different items. Choose one with --item, or other steps.")
    names: dict[str, None] = {}
    for step, checkpoint in by_step.items():
        try:
            weights = selection.select(checkpoint, options.ema, options.ignore, as_stored=False).weights
        except (SourceError, UsageError) as error:
            raise type(error)(f"Step {step}: {error}") from error
        _require_plain_numbers(weights)
        names |= dict.fromkeys(weight.array.name for weight in weights)

    differences = {name: difference for name in names if (difference := _difference(name, by_step))}
    if differences:
        raise UsageError(
            "The steps have different weights, so they cannot be averaged. Choose other steps, or --ignore these.",
            fold_remarks(differences),
        )


def _difference(name: str, by_step: Mapping[str, Checkpoint]) -> str | None:
    """How an array differs between the steps, as the rest of a sentence. None if it does not."""
    steps_by_form: dict[str, list[str]] = {}
    for step, checkpoint in by_step.items():
        steps_by_form.setdefault(_form(checkpoint.arrays.get(name)), []).append(step)
    if len(steps_by_form) == 1:
        return None
    return "is " + ", but ".join(f"{form} in step {some(steps, 4)}" for form, steps in steps_by_form.items())


def _form(array: Array | None) -> str:
    if array is None:
        return "absent"
    return "damaged" if array.damage else f"{dtypes.name(array.dtype)} {list(array.shape)}"


def _require_plain_numbers(weights: Sequence[Weight]) -> None:
    """The last step's codes with the mean of the scales would load without error, and be no model at all."""
    if names := possible_codes(weights):
        raise UsageError(
            f"{_FLAG} does not take quantized weights, since codes mean nothing without their own step's scales: "
            f"{some_names(names, 4)}. Average the unquantized steps, or export one step."
        )
    if names := [weight.array.name for weight in weights if weight.array.dtype.kind == "c"]:
        raise UsageError(f"{_FLAG} does not take complex numbers: {some_names(names, 4)}. --ignore them.")
