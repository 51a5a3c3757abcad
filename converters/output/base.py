"""What every kind of destination offers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from converters.errors import OutputError, reason
from converters.storage import Location

# A file's entry in the manifest.
Record = dict[str, Any]


class Destination(Protocol):
    @property
    def location(self) -> Location: ...

    @property
    def folder(self) -> Path:
        """Where files are built, on the local disk."""

    def held(self, wait: bool) -> AbstractContextManager[None]:
        """Keeps other runs out. On leaving, removes whatever was not published."""

    def contents(self) -> set[str]:
        """The names there now, other than those that an interrupted run left."""

    def resume(self, key: str, nbytes: int) -> dict[str, Record]:
        """Gets ready to write. Returns the files that a killed run with the same key had finished."""

    def make_room(self) -> None:
        """Called before a file is begun; may wait until earlier ones have left the disk."""

    def stop(self) -> None:
        """Ends any such wait, from another thread."""

    def finished(self, name: str, record: Record) -> None: ...

    def publish(self, weights: Sequence[str], small_files: Mapping[str, bytes]) -> None: ...


@contextmanager
def writing(target: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {reason(error)}. Mend that, or choose another place.") from error
