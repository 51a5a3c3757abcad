"""Where files go, and how an export appears there only once it is whole."""

from pathlib import Path

from converters.output import manifest
from converters.output.base import Busy, Contents, Destination
from converters.output.folder import Folder
from converters.output.keeping import holding
from converters.output.replacing import require_apart, require_outside_source, require_replaceable
from converters.sources import Checkpoint
from converters.storage import Local, Location, PathLike, locate

__all__ = ["Busy", "Destination", "destination", "destination_at", "holding", "require_clear_of", "require_replaceable"]

# The second file's parts take the connections that the first one's last parts leave idle.
EXPORT = Contents(manifests=(manifest.NAME,), uploads_at_once=2, is_resumed=True)


def destination(path: PathLike, checkpoint: Checkpoint, syncs: bool, scratch: Path | None = None) -> Destination:
    """The folder or bucket at a path, which must lie apart from the checkpoint. Nothing is written yet.

    A bucket's files are built in `scratch`, or else in TMPDIR.
    """
    location = locate(path).resolved()
    for source in (checkpoint, *checkpoint.read_with):
        require_clear_of(source.folder, source.own_folder, location, scratch)
    return destination_at(location, syncs, scratch, EXPORT)


def require_clear_of(source: Location, owned: Location | None, target: Location, scratch: Path | None) -> None:
    """Refuses a target or a scratch folder that would have us write into a source."""
    require_apart(target, source, owned)
    if scratch:
        require_outside_source(Local(scratch), owned)


def destination_at(location: Location, syncs: bool, scratch: Path | None, contents: Contents) -> Destination:
    if isinstance(location, Local):
        return Folder(location, syncs)
    # Imported late, so that a local export does not pay for it.
    from converters.output.bucket import Bucket
    from converters.storage.bucket import InBucket

    assert isinstance(location, InBucket)
    return Bucket(location, scratch, contents)
