"""Where the sum of a mean's first steps waits, block by block, for the later ones."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from converters.core.boxes import Box
from converters.core.dtypes import Values, as_bytes
from converters.errors import OutputError, reason

# Unlike 0.0, this leaves every value that is added to it as it is.
_EMPTY_SUM = -0.0


class PartialSums(Protocol):
    def load(self, block: Box, values: Values) -> None:
        """Fills a contiguous array with what was last stored for the block, or else with zeros."""

    def store(self, block: Box, values: Values) -> None: ...

    def close(self) -> None: ...


class SumsInMemory:
    def __init__(self) -> None:
        self._sums: dict[Box, Values] = {}

    def load(self, block: Box, values: Values) -> None:
        values[...] = self._sums.get(block, _EMPTY_SUM)

    def store(self, block: Box, values: Values) -> None:
        self._sums[block] = values

    def close(self) -> None:
        self._sums.clear()


class SumsInFile:
    """The file has no name, so that a killed export leaves nothing behind."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        self._offsets: dict[Box, int] = {}
        self._size = 0
        with self._naming_faults():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115

    def load(self, block: Box, values: Values) -> None:
        if block not in self._offsets:
            values[...] = _EMPTY_SUM
            return
        with self._naming_faults():
            self._file.seek(self._offsets[block])
            self._file.readinto(as_bytes(values))

    def store(self, block: Box, values: Values) -> None:
        if block not in self._offsets:
            self._offsets[block] = self._size
            self._size += values.nbytes
        with self._naming_faults():
            self._file.seek(self._offsets[block])
            self._file.write(as_bytes(values))

    def close(self) -> None:
        with suppress(OSError):  # What a full disk did not take is no longer needed.
            self._file.close()

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot keep the partial sums of --average in {self._folder}: {reason(error)}. "
                "Choose another place with --scratch FOLDER."
            ) from error
