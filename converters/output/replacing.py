"""What an export may take the place of: nothing, or with --overwrite an earlier export and nothing else."""

from converters.errors import OutputError, SourceError, UsageError
from converters.output import manifest
from converters.output.base import Destination
from converters.storage import Location
from converters.support.text import some

# File managers drop these wherever they look.
_LITTER = {".DS_Store", "Thumbs.db"}


def require_apart(target: Location, source: Location, owned: Location | None) -> None:
    """Refuses a target that holds the source, or lies in `owned`, the folder that is the checkpoint's alone."""
    if source.resolved().lies_in(target):
        raise _overlap(target)
    require_outside_source(target, owned)


def require_outside_source(folder: Location, owned: Location | None) -> None:
    if owned is not None and folder.lies_in(owned.resolved()):
        raise _overlap(folder)


def _overlap(folder: Location) -> UsageError:
    return UsageError(f"{folder} overlaps the source, which is never written to. Choose another folder.")


def require_replaceable(target: Destination, overwrite: bool, step: str | None = None) -> set[str]:
    """Returns the names that publishing will delete, or raises if it must not delete them.

    A batch names the step, and replaces no other step's export.
    """
    if target.location.file():
        raise OutputError(f"{target} is a file. Give a folder's name that is still free.")
    try:
        earlier = manifest.read(target.location)
    except (SourceError, UsageError):
        earlier = None
    present = target.contents(expected=earlier.names if earlier else ())
    worth_keeping = {name for name in present if name.rpartition("/")[2] not in _LITTER}
    if not worth_keeping:
        return present
    if earlier is None:
        raise OutputError(
            f"{target} exists and is not an earlier export, so not even --overwrite replaces it. "
            "Choose another folder, or remove this one yourself."
        )
    if step and earlier.step != step:
        raise OutputError(
            f"{target} holds the export of {earlier.step}, not of {step}. Give these steps another destination."
        )
    if not overwrite:
        kind = "an outdated export (of another source, mapping or options)" if step else "an export"
        raise OutputError(f"{target} already holds {kind}. --overwrite replaces it.")
    added = sorted(worth_keeping - earlier.names)
    if added:
        raise OutputError(f"--overwrite would delete what was added to {target}: {some(added)}. Move that away first.")
    return present
