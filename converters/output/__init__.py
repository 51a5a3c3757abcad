"""Where files go, and how an export appears there only once it is whole."""

from pathlib import Path

from converters.output.base import Busy, Destination
from converters.output.folder import Folder
from converters.output.keeping import holding
from converters.output.replacing import require_apart, require_outside_source, require_replaceable
from converters.sources import Checkpoint
from converters.storage import Local, PathLike, locate

__all__ = ["Busy", "Destination", "destination", "holding", "require_apart", "require_replaceable"]


def destination(path: PathLike, checkpoint: Checkpoint, syncs: bool, scratch: Path | None = None) -> Destination:
    """The folder or bucket at a path, which must lie apart from the checkpoint. Nothing is written yet.

    A bucket's files are built in `scratch`, or else in TMPDIR.
    """
    location = locate(path).resolved()
    for source in (checkpoint, *checkpoint.read_with):
        require_apart(location, source.folder, source.own_folder)
        if scratch:
            require_outside_source(Local(scratch), source.own_folder)
    if isinstance(location, Local):
        return Folder(location, syncs)
    # Imported late, so that a local export does not pay for it.
    from converters.output.bucket import Bucket
    from converters.storage.bucket import InBucket

    assert isinstance(location, InBucket)
    return Bucket(location, scratch)
