"""What every kind of destination offers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from converters.errors import OutputError, reason
from converters.output.entries import FileEntry
from converters.storage import Location


class Busy(OutputError):
    """Another run holds the destination."""


class Kept(NamedTuple):
    """The finished files that a run has left for the same command."""

    place: Location
    files: int
    nbytes: int


class Resumption(NamedTuple):
    """What a run finds of an earlier one that was interrupted."""

    # The files that need not be written again.
    finished: dict[str, FileEntry]
    # How many files were finished under another key, and are given up.
    discarded: int


class Contents(NamedTuple):
    """What a bucket must know about the files that it is given: those of an export, or of an Orbax checkpoint."""

    # Files that are written after all the weights, so that any of them shows a finished result.
    manifests: tuple[str, ...]
    # No further file is begun while this many finished ones are on the local disk.
    uploads_at_once: int
    # Whether the same command goes on from the files that a failed run has uploaded.
    is_resumed: bool


class FileStore(Protocol):
    """Takes weight files as they are built: `make_room` and `finished` are called for each."""

    @property
    def folder(self) -> Path:
        """Where files are built, on the local disk."""

    def make_room(self) -> None:
        """Called before a file is begun; may wait until earlier ones have left the disk."""

    def stop(self) -> None:
        """Ends any such wait, from another thread."""

    def finished(self, name: str, entry: FileEntry) -> None:
        """Takes over a weight file that is complete in `folder`. A destination remembers it for `resume`."""


class Destination(FileStore, Protocol):
    """An export holds it, resumes, stores each weight file, flushes, and publishes.

    A file that another machine builds is stored with `place_for` and `arrived` instead of `finished`.
    """

    @property
    def location(self) -> Location:
        """Where the export appears."""

    def held(self, wait: bool) -> AbstractContextManager[None]:
        """Keeps other runs out, or raises Busy.

        On leaving without having published, the finished files stay for `resume`, and all else is removed.
        """

    def discard(self) -> None:
        """Has `held` remove the finished files too, since no rerun can use them."""

    def kept(self) -> Kept | None:
        """What stayed once `held` was left, if anything. Asks no service, which may be down."""

    def contents(self, expected: Collection[str]) -> set[str]:
        """The names there now, as `names.listing` gives them, other than those that an interrupted run left."""

    def resume(self, key: str) -> Resumption:
        """Gets ready to write, keeping only the files that an earlier run with the same key had finished."""

    def place_for(self, name: str) -> Location:
        """Where another machine is to put a complete file, in one step. For a finished file, where it lies."""

    def arrived(self, name: str, entry: FileEntry) -> None:
        """Takes over a file that now lies in that place, and remembers it for `resume`."""

    def drop(self, name: str) -> None:
        """Deletes a finished file that is not to be published."""

    def flush(self) -> None:
        """Returns once every finished file is safely stored. An upload may take long."""

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes], earlier: Collection[str]) -> None:
        """Makes the export appear, in place of the `earlier` files that `require_replaceable` has just approved."""


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Reports a failure of the disk or the service as one error that names the target."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {reason(error)}. Mend that, or choose another place.") from error
