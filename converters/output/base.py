"""What every kind of destination offers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from converters.errors import OutputError, reason
from converters.output.entries import FileEntry
from converters.storage import Location


class Destination(Protocol):
    """An export holds it, resumes, calls `make_room` and `finished` for each weight file, flushes, and publishes."""

    @property
    def location(self) -> Location:
        """Where the export appears."""

    @property
    def folder(self) -> Path:
        """Where files are built, on the local disk."""

    def held(self, wait: bool) -> AbstractContextManager[None]:
        """Keeps other runs out. On leaving, removes whatever was not published."""

    def contents(self, expected: Collection[str]) -> set[str]:
        """The names there now, as `names.listing` gives them, other than those that an interrupted run left."""

    def resume(self, key: str, nbytes: int) -> dict[str, FileEntry]:
        """Gets ready to write `nbytes`. Returns the files that a killed run with the same key had finished."""

    def make_room(self) -> None:
        """Called before a file is begun; may wait until earlier ones have left the disk."""

    def stop(self) -> None:
        """Ends any such wait, from another thread."""

    def finished(self, name: str, entry: FileEntry) -> None:
        """Takes over a weight file that is complete in `folder`, and remembers it for `resume`."""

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
