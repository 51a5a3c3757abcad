"""Where files go, and how an export appears there only once it is whole."""

from converters.errors import OutputError, SourceError, UsageError
from converters.output import manifest
from converters.output.base import Destination
from converters.output.folder import Folder
from converters.sources import Checkpoint
from converters.storage import Local, Location, PathLike, locate
from converters.support.text import some

__all__ = ["Destination", "destination", "require_replaceable"]

# File managers drop these wherever they look.
_LITTER = {".DS_Store", "Thumbs.db"}


def destination(path: PathLike, checkpoint: Checkpoint, syncs: bool) -> Destination:
    location = locate(path).resolved()
    require_apart(location, checkpoint.folder, checkpoint.own_folder)
    if isinstance(location, Local):
        return Folder(location, syncs)
    from converters.output.bucket import Bucket
    from converters.storage.bucket import InBucket

    assert isinstance(location, InBucket)
    return Bucket(location)


def require_apart(target: Location, source: Location, owned: Location | None) -> None:
    if source.resolved().lies_in(target) or (owned and target.lies_in(owned.resolved())):
        raise UsageError(f"{target} overlaps the source, which is never written to. Choose another output folder.")


def require_replaceable(target: Destination, overwrite: bool, step: str | None = None) -> None:
    """A batch names the step, and replaces no other step's export."""
    if target.location.file():
        raise OutputError(f"{target} is a file. Give a folder's name that is still free.")
    if not (present := target.contents() - _LITTER):
        return
    try:
        earlier = manifest.read(target.location)
    except (SourceError, UsageError) as error:
        raise OutputError(
            f"{target} exists and is not an earlier export, so not even --overwrite replaces it. "
            "Choose another folder, or remove this one yourself."
        ) from error
    if step and (other := earlier.step) != step:
        raise OutputError(f"{target} holds the export of {other}, not of {step}. Give these steps another destination.")
    if not overwrite:
        kind = "an outdated export (of another source, mapping or options)" if step else "an export"
        raise OutputError(f"{target} already holds {kind}. --overwrite replaces it.")
    if added := sorted(present - earlier.names):
        raise OutputError(f"--overwrite would delete what was added to {target}: {some(added)}. Move that away first.")
