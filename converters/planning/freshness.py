"""Whether the export that lies at a destination is the one that a request would write."""

from converters.errors import SourceError, UsageError
from converters.output import Destination, manifest


def is_current(target: Destination, recipe: str) -> bool:
    """Whether this very export is there, going by its manifest and the sizes of its files."""
    try:
        earlier = manifest.read(target.location)
    except (SourceError, UsageError):
        return False
    return earlier.is_whole_in(target.location) and earlier.origin.recipe == recipe
