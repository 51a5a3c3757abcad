"""From a path and a --step to one step of one format."""

from dataclasses import dataclass
from typing import NamedTuple

from converters.errors import SourceError, UsageError
from converters.sources import unreadable
from converters.sources.base import Checkpoint, Run, Source, Step
from converters.storage import Location
from converters.support import plugins
from converters.support.text import natural_order, some

_ENTRIES_SEARCHED = 30
_WHAT_TO_GIVE = "Give the folder of a run, a step or a checkpoint."


class ChosenStep(NamedTuple):
    step: Step
    notices: list[str]


@dataclass(frozen=True)
class Found:
    """The steps that a user's path leads to."""

    location: Location
    source: Source
    run: Run

    def step(self, wanted: str | int | None) -> ChosenStep:
        """The step that was asked for, or else the latest, with notices of any that were passed over."""
        if wanted is not None:
            return ChosenStep(self._usable(self.named(str(wanted))), notices=[])
        if self.run.ambiguity:
            raise UsageError(f"{self.run.ambiguity} Choose one with --step NAME.")
        if self.run.latest:
            return ChosenStep(self._usable(self.run.latest), notices=[])
        return self._last_finished()

    def generic_mapping(self, checkpoint: Checkpoint) -> str:
        """The mapping to use for one of its checkpoints when no family is near."""
        return checkpoint.generic_mapping or self.source.generic_mapping

    def _last_finished(self) -> ChosenStep:
        notices = [f"Skipped {name}: it has no number. Give it as SRC to use it." for name in self.run.passed_over()]
        for step in reversed(self.run.steps):
            fault = step.fault()
            if not fault:
                return ChosenStep(step, notices)
            notices.append(f"Skipped {step.name}: it is {fault}.")
        raise SourceError(f"{self.location} has no finished step. Let the save finish, or use another run.", notices)

    def named(self, wanted: str) -> Step:
        """The step with this name, or else with this number. It may be unfinished."""
        matches = [step for step in self.run.steps if step.name == wanted]
        if not matches and (number := _as_number(wanted)) is not None:
            matches = [step for step in self.run.steps if step.number == number]
        if not matches:
            raise SourceError(f"{self.location} has no step {wanted}. {self._choices()}")
        if len(matches) == 1:
            return matches[0]
        # A save that died may lie beside the one that replaced it, under the same number.
        finished = [step for step in matches if not step.fault()]
        if len(finished) > 1:
            names = " and ".join(step.name for step in finished)
            raise UsageError(f"Step {wanted} could be {names}. Give the name instead of the number.")
        return finished[0] if finished else matches[0]

    def _usable(self, step: Step) -> Step:
        if fault := step.fault():
            raise SourceError(f"Step {step.name} of {self.location} is {fault}. {self._choices()}")
        return step

    def _choices(self) -> str:
        names = [step.name for step in self.run.steps if not step.fault()]
        return f"Its finished steps are {some(names)}." if names else "No finished step is there."


def _as_number(text: str) -> int | float | None:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return None


def find(location: Location, command: str | None = None) -> Found:
    """The steps at a path. With a command, a checkpoint that belongs to another command is refused."""
    found = _recognise(location, command)
    if found is None:
        raise SourceError(_explain_absence(location))
    if found.source.command == "tf2hf":
        unreadable.refuse_decision_forest(location)
    if command not in (None, found.source.command):
        raise UsageError(f"{location} is in another format. Use `convert {found.source.command}` for it.")
    return found


def _recognise(location: Location, command: str | None) -> Found | None:
    sources: list[Source] = [plugins.load("sources", name)() for name in plugins.names("sources")]
    # The command's own format is asked first, in case a folder holds both.
    # Formats without a command of their own come last: a run's folder often has numbered .npz files of samples.
    sources.sort(key=lambda source: (source.command != command, source.command == "export"))
    for source in sources:
        if run := source.find(location):
            return Found(location, source, run)
    return None


def _explain_absence(location: Location) -> str:
    """The message for a path where no source finds a checkpoint."""
    entries = location.entries()
    exists = entries or location.file() or location.name in location.parent.entries()
    if not exists:
        return f"{location} does not exist. {_WHAT_TO_GIVE}"
    location.refuse_pointer()
    for name in sorted(entries)[:_ENTRIES_SEARCHED]:
        (location / name).refuse_pointer()
    formats = ", ".join(plugins.names("sources"))
    return f"Found no checkpoint at {location} (the formats: {formats}). {_hint(location)}"


def _hint(location: Location) -> str:
    """Points to checkpoints one level down, or else says what to do with the files that are there."""
    entries = location.entries()
    # Folders come first, since a run may lie beside any number of other files.
    names = sorted(entries, key=lambda name: (not entries[name].is_folder, natural_order(name)))
    inside = [location / name for name in names[:_ENTRIES_SEARCHED]]
    if checkpoints := [str(each) for each in inside if _recognise(each, None)]:
        return f"Did you mean {some(checkpoints, separator=' or ')}?"
    return unreadable.advice_for(location) or _WHAT_TO_GIVE
