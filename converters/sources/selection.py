"""From a path and a --step to one step of one format."""

from dataclasses import dataclass

from converters.errors import SourceError, UsageError
from converters.sources.base import Run, Source, Step
from converters.storage import Location
from converters.support import plugins
from converters.support.text import natural_order, some

_FOLDERS_SEARCHED = 30
_OTHER_FORMATS = {
    (".h5", ".hdf5", ".keras"): "Keras files are not read. Load the model and save it with tf.train.Checkpoint.",
    (".safetensors", ".bin", ".pt", ".pth"): "It looks like a PyTorch model already; `convert hf2orbax` goes back.",
    (".zip", ".tar", ".gz", ".tgz"): "Unpack the archive first.",
    (".pkl", ".pickle"): "Pickles are never opened, because they can run code.",
}


@dataclass(frozen=True)
class Found:
    """The steps that a user's path leads to."""

    location: Location
    source: Source
    run: Run

    def step(self, wanted: str | int | None) -> tuple[Step, list[str]]:
        """The step that was asked for, or else the latest, with notices of any that were passed over."""
        if wanted is not None:
            return self._usable(self.named(str(wanted))), []
        if self.run.ambiguity:
            raise UsageError(f"{self.run.ambiguity} Choose one with --step NAME.")
        if self.run.latest:
            return self._usable(self.run.latest), []
        notices = [f"Skipped {name}: it has no number. Give it as SRC to use it." for name in self.run.passed_over()]
        for step in reversed(self.run.steps):
            if not (fault := step.fault()):
                return step, notices
            notices.append(f"Skipped {step.name}: it is {fault}.")
        raise SourceError(f"{self.location} has no finished step. Let the save finish, or use another run.", notices)

    def named(self, wanted: str) -> Step:
        matches = [step for step in self.run.steps if step.name == wanted]
        matches = matches or [step for step in self.run.steps if step.number is not None and _is(wanted, step.number)]
        if len(matches) > 1:
            matches = [step for step in matches if not step.fault()] or matches[:1]
        if not matches:
            raise SourceError(f"{self.location} has no step {wanted}. {self._choices()}")
        if len(matches) > 1:
            names = " and ".join(step.name for step in matches)
            raise UsageError(f"Step {wanted} could be {names}. Give the name instead of the number.")
        return matches[0]

    def _usable(self, step: Step) -> Step:
        if fault := step.fault():
            raise SourceError(f"Step {step.name} of {self.location} is {fault}. {self._choices()}")
        return step

    def _choices(self) -> str:
        names = [step.name for step in self.run.steps if not step.fault()]
        return f"--step can be: {some(names)}." if names else "No finished step is there."


def _is(text: str, number: float) -> bool:
    try:
        return (int(text) if text.isdecimal() else float(text)) == number
    except ValueError:
        return False


def find(location: Location, command: str | None = None) -> Found:
    """With a command, a checkpoint that belongs to another command is refused."""
    found = _recognise(location, command)
    if found is None:
        raise SourceError(_explain_absence(location))
    if command not in (None, found.source.command):
        raise UsageError(f"{location} is in another format. Use `convert {found.source.command}` for it.")
    return found


def _recognise(location: Location, command: str | None) -> Found | None:
    sources: list[Source] = [plugins.load("sources", name)() for name in plugins.names("sources")]
    for source in sorted(sources, key=lambda source: source.command != command):
        if run := source.find(location):
            return Found(location, source, run)
    return None


def _explain_absence(location: Location) -> str:
    entries = location.entries()
    if not entries and not location.file() and location.name not in location.parent.entries():
        return f"{location} does not exist. Give the folder of a run, a step or a checkpoint."
    for file in [location, *(location / name for name in sorted(entries)[:_FOLDERS_SEARCHED])]:
        file.refuse_pointer()
    folders = sorted((name for name, entry in entries.items() if entry.is_folder), key=natural_order)
    inside = [str(location / name) for name in folders[:_FOLDERS_SEARCHED] if _recognise(location / name, None)]
    hints = [f"Did you mean {some(inside, separator=' or ')}?"] if inside else []
    names = list(entries) or [location.name]
    hints += [hint for suffixes, hint in _OTHER_FORMATS.items() if any(name.endswith(suffixes) for name in names)]
    hint = hints[0] if hints else "Give the folder of a run, a step or a checkpoint."
    return f"Found no Orbax, Flax, T5X or TensorFlow checkpoint at {location}. {hint}"
