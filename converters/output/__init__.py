"""Where files go, and how an export appears there only once it is whole."""

from converters.output.base import Destination
from converters.output.folder import Folder
from converters.output.replacing import require_apart, require_replaceable
from converters.sources import Checkpoint
from converters.storage import Local, PathLike, locate

__all__ = ["Destination", "destination", "require_apart", "require_replaceable"]


def destination(path: PathLike, checkpoint: Checkpoint, syncs: bool) -> Destination:
    """The folder or bucket at a path, which must lie apart from the checkpoint. Nothing is written yet."""
    location = locate(path).resolved()
    require_apart(location, checkpoint.folder, checkpoint.own_folder)
    if isinstance(location, Local):
        return Folder(location, syncs)
    # Imported late, so that a local export does not pay for it.
    from converters.output.bucket import Bucket
    from converters.storage.bucket import InBucket

    assert isinstance(location, InBucket)
    return Bucket(location)
