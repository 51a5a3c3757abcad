"""What every kind of storage offers."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple, Protocol, Self, TypeVar

from converters.errors import SourceError, reason
from converters.support import limits, memory
from converters.support.text import size_text

T = TypeVar("T")
R = TypeVar("R")

_LFS_POINTER = b"version https://git-lfs"


class Stream(Protocol):
    """Bytes in order. Either call may give fewer bytes than asked, and gives none at the end."""

    def read(self, size: int, /) -> bytes: ...
    def readinto(self, buffer: memoryview, /) -> int: ...
    def close(self) -> None: ...


class Pieces:
    """The pieces that a generator yields, as one stream."""

    def __init__(self, pieces: Generator[bytes, None, None]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def _take(self, size: int) -> memoryview:
        while not len(self._rest) and (piece := next(self._pieces, None)) is not None:
            self._rest = memoryview(piece)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def read(self, size: int) -> bytes:
        return bytes(self._take(size))

    def readinto(self, buffer: memoryview) -> int:
        taken = self._take(len(buffer))
        buffer[: len(taken)] = taken
        return len(taken)

    def close(self) -> None:
        self._pieces.close()


class Entry(NamedTuple):
    is_folder: bool
    size: int = 0
    # Changes when the file is written again: a time or an object's tag.
    version: str = ""


class Location(ABC):
    """A place that may hold a file, a folder or nothing."""

    is_remote = False
    # Up to this size, one request for all the bytes is quicker than two for some of them.
    single_request_bytes = 0

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def _child(self, relative: str) -> Self: ...

    @abstractmethod
    def entries(self) -> Mapping[str, Entry]:
        """What lies directly in this folder; nothing if it is no folder."""

    def unlisted(self) -> set[str]:
        """The names in this folder that `entries` leaves out, such as links that lead nowhere."""
        return set()

    @abstractmethod
    def file(self) -> Entry | None:
        """The file here, if there is one."""

    @abstractmethod
    def open(self, offset: int, size: int) -> Stream: ...

    def __truediv__(self, relative: str) -> Self:
        self.require_inside(relative)
        return self._child(relative)

    def require_inside(self, relative: str) -> None:
        if not stays_inside(relative):
            raise SourceError(f"The name {relative!r} points outside {self}, so it is refused.")

    def stream_memory(self, size: int) -> int:
        """The bytes that an open stream of this length holds."""
        return 0

    def map(self, function: Callable[[T], R], items: Iterable[T], at_once: int | None = None) -> Iterator[R]:
        """Runs a function that reads from here on each item: several at a time, where a request is slow."""
        return map(function, items)

    def resolved(self) -> Self:
        """The same place, without links."""
        return self

    def lies_in(self, folder: "Location") -> bool:
        return f"{self}/".startswith(str(folder).rstrip("/") + "/")

    def blob(self) -> "Blob":
        entry = self.file()
        if entry is None:
            raise SourceError(f"{self} is missing. Copy or download the checkpoint again.")
        return Blob(self, 0, entry.size)

    def read(self, limit: int = limits.METADATA_BYTES) -> bytes:
        """A whole metadata file."""
        data = self.blob().read(limit)
        self._refuse_pointer(data)
        return data

    def head(self, size: int) -> bytes:
        """Up to this many of a file's first bytes, by which its format is known. Empty if there is no file."""
        entry = self.file()
        return Blob(self, 0, min(size, entry.size)).read() if entry else b""

    def refuse_pointer(self) -> None:
        """Git leaves a short text in place of each large file that it did not fetch."""
        entry = self.file()
        if entry and len(_LFS_POINTER) <= entry.size < 1024:
            self._refuse_pointer(Blob(self, 0, len(_LFS_POINTER)).read())

    def _refuse_pointer(self, data: bytes) -> None:
        if data.startswith(_LFS_POINTER):
            raise SourceError(f"{self} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")

    def require_size(self, entry: Entry | None, needed: int) -> None:
        """Checks, from a folder's listing, that this data file is there and long enough."""
        if entry is None or entry.is_folder:
            raise SourceError(f"{self} is missing. Copy or download the checkpoint again.")
        if entry.size < needed:
            self.refuse_pointer()
            raise SourceError(
                f"{self} is cut short: it has {entry.size:,} bytes, fewer than the checkpoint's index says. "
                "Copy or download it again."
            )


class Blob(NamedTuple):
    """A run of bytes in a file, or in `inline` where a parser of that file has already unpacked them."""

    location: Location
    offset: int
    size: int
    inline: bytes | None = None

    @classmethod
    def of(cls, data: bytes, found_in: Location) -> "Blob":
        return cls(found_in, 0, len(data), data)

    def part(self, offset: int, size: int) -> "Blob":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ValueError("a part lies beyond the end of the data")
        return Blob(self.location, self.offset + offset, size, self.inline)

    @property
    def stream_memory(self) -> int:
        return self.location.stream_memory(self.size) if self.inline is None else 0

    def fetched_if_small(self) -> "Blob":
        """The same bytes, in memory if that takes just one request. Their parts then take none."""
        if self.inline is None and self.size <= self.location.single_request_bytes:
            return Blob.of(self.read(), self.location)
        return self

    def open(self) -> Stream:
        if self.inline is not None:
            return io.BytesIO(self.inline[self.offset : self.offset + self.size])
        return self.location.open(self.offset, self.size)

    def read(self, limit: int = limits.METADATA_BYTES) -> bytes:
        if self.size > limit:
            raise SourceError(f"{self.location} holds a record larger than the limit of {size_text(limit)}.")
        memory.require(2 * self.size)
        data = bytearray(self.size)
        try:
            with closing(self.open()) as stream:
                fill(stream, memoryview(data))
        except (OSError, EOFError) as error:
            raise SourceError(f"Cannot read {self.location}: {reason(error)}.") from error
        return bytes(data)


def pieces_of(stream: Stream, size: int) -> Generator[bytes, None, None]:
    with closing(stream):
        while piece := stream.read(size):
            yield piece


def fill(stream: Stream, buffer: memoryview) -> None:
    while len(buffer):
        count = stream.readinto(buffer)
        if not count:
            raise EOFError("the data ends early")
        buffer = buffer[count:]


def stays_inside(relative: str) -> bool:
    return not relative.startswith("/") and "\0" not in relative and ".." not in relative.split("/")
