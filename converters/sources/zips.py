"""Reads the files in a zip archive where they lie, without unpacking it."""

import struct
import threading
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from zlib_ng import zlib_ng

from converters.errors import SourceError, reason
from converters.sources.seekable import seekable
from converters.sources.streams import READ_SIZE
from converters.storage import Blob, Location
from converters.storage.base import Entry, Pieces, Stream, pieces_of
from converters.support import limits, memory
from converters.support.untrusted import malformed, parsing

_MAGIC = b"PK\x03\x04"
# What stands before each file's name: the magic, and at its end the lengths of the name and of an extra field.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LONGEST_FIRST_NAME = 4096
_ENCRYPTED = 0x1
# Deflate cannot shrink anything by more than this factor.
_BEST_RATIO = 1032
# A bookmark holds deflate's window and tables.
_BOOKMARK_BYTES, _MOST_BOOKMARKS = 45_000, 256
_INFLATING_BYTES = 4 * READ_SIZE
# What Python's zipfile makes of each byte of the archive's directory.
_DIRECTORY_GROWTH = 12


def first_name(file: Location) -> str | None:
    """The name of an archive's first file, which even one that is cut short has. None if the file is no zip."""
    head = file.head(_LOCAL_HEADER.size + _LONGEST_FIRST_NAME)
    if not head.startswith(_MAGIC) or len(head) < _LOCAL_HEADER.size:
        return None
    _, name_length, _ = _LOCAL_HEADER.unpack_from(head)
    return head[_LOCAL_HEADER.size :][:name_length].decode(errors="replace")


def open_archive(file: Location) -> "InZip":
    """The archive as a folder."""
    with parsing(file):
        try:
            with zipfile.ZipFile(_DirectoryReader(file)) as archive:
                records: list[zipfile.ZipInfo] = archive.infolist()
        except zipfile.BadZipFile as error:
            raise ValueError("the zip's directory is missing or broken, as when a save is cut short") from error
        except (NotImplementedError, OSError) as error:
            raise ValueError(reason(error)) from error
    blob = file.blob()
    members = {record.filename: _Member(blob, record) for record in records if not record.filename.endswith("/")}
    if len({record.filename for record in records}) < len(records):
        raise malformed(file, "two files in it have the same name")
    # Files that share their bytes would let a small archive grow without bound.
    if sum(record.compress_size for record in records) > blob.size:
        raise malformed(file, "the files in it overlap")
    return InZip(file, members)


class _DirectoryReader:
    """What zipfile reads the directory through. It asks for all of it at once, so the limits apply here."""

    def __init__(self, file: Location) -> None:
        self._file = seekable(file.blob())
        self.seek, self.tell = self._file.seek, self._file.tell

    def read(self, size: int = -1) -> bytes:
        if size > limits.METADATA_BYTES:
            raise ValueError(f"its directory is larger than the limit of {limits.METADATA_BYTES:,} bytes")
        memory.require(max(size, 0) * _DIRECTORY_GROWTH)
        return self._file.read(size)


@dataclass(frozen=True, eq=False)
class InZip(Location):
    """A file in an archive, or with an empty `member_name` the archive's top folder."""

    archive: Location
    members: dict[str, "_Member"]
    member_name: str = ""

    def __str__(self) -> str:
        return f"{self.member_name} in {self.archive}" if self.member_name else str(self.archive)

    @property
    def is_remote(self) -> bool:  # type: ignore[override]
        return self.archive.is_remote

    @property
    def name(self) -> str:
        return self.member_name or self.archive.name

    @property
    def parent(self) -> "InZip":
        return self._child("")

    def _child(self, relative: str) -> "InZip":
        return InZip(self.archive, self.members, relative)

    def require_inside(self, relative: str) -> None:
        """Any name will do, since it is only ever looked up in the archive's directory."""

    def entries(self) -> dict[str, Entry]:
        """Every file of the archive, at any depth."""
        return {} if self.member_name else {name: member.entry for name, member in self.members.items()}

    def file(self) -> Entry | None:
        return self._member.entry if self.member_name in self.members else None

    @property
    def _member(self) -> "_Member":
        return self.members[self.member_name]

    def stream_memory(self, size: int) -> int:
        return self.archive.stream_memory(size) + min(_INFLATING_BYTES, 4 * size + _BOOKMARK_BYTES)

    def open(self, offset: int, size: int) -> Stream:
        """The CRC is checked if this is the whole file. Whoever reads it in parts calls `check` too."""
        return self._member.open(offset, size)

    def check(self) -> None:
        """Reads the whole file and checks its CRC, unless that was done already."""
        self._member.check()

    def afresh(self) -> "InZip":
        """The same file, which keeps what reading it in parts builds up only for as long as it lives itself."""
        member = _Member(self._member.archive, self._member.record)
        return InZip(self.archive, {self.member_name: member}, self.member_name)


class _Bookmark(NamedTuple):
    """A place from which inflating can go on."""

    position: int
    stored_position: int
    decoder: Any


class _Member:
    def __init__(self, archive: Blob, record: zipfile.ZipInfo) -> None:
        self.archive, self.record = archive, record
        self.entry = Entry(is_folder=False, size=record.file_size, version=str(record.CRC))
        self._is_deflated = record.compress_type == zipfile.ZIP_DEFLATED
        # Reading the middle of a deflated file starts from the last of these before it.
        self._bookmarks: list[_Bookmark] = []
        self._is_checked = False
        self._checking = threading.Lock()

    def open(self, offset: int, size: int) -> Stream:
        if offset == 0 and size == self.record.file_size:
            return Pieces(self._checked_pieces())
        if self._is_deflated:
            return Pieces(self._inflated_part(offset, size))
        return self._stored.part(offset, size).open()

    def check(self) -> None:
        with self._checking:
            if not self._is_checked:
                for _ in self._checked_pieces(keep_bookmarks=True):
                    pass
                self._is_checked = True

    def _damaged(self, detail: str) -> Exception:
        return malformed(self.archive.location, f"{self.record.filename}: {detail}")

    @cached_property
    def _stored(self) -> Blob:
        """The file's bytes as the archive holds them."""
        record = self.record
        if record.flag_bits & _ENCRYPTED or record.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise SourceError(
                f"{record.filename} in {self.archive.location} is encrypted, or compressed with another method than "
                "deflate. Unpack the archive, and zip it again with the default settings."
            )
        if record.file_size > record.compress_size * (_BEST_RATIO if self._is_deflated else 1):
            raise self._damaged("it claims more data than it stores")
        with parsing(self.archive.location):
            header = self.archive.part(record.header_offset, _LOCAL_HEADER.size).read()
            magic, name_length, extra_length = _LOCAL_HEADER.unpack(header)
            if magic != _MAGIC:
                raise ValueError(f"{record.filename} does not lie where the directory says")
            start = record.header_offset + _LOCAL_HEADER.size + name_length + extra_length
            return self.archive.part(start, record.compress_size)

    def _checked_pieces(self, keep_bookmarks: bool = False) -> Generator[bytes, None, None]:
        """All the bytes. The last piece is held back until the CRC is known to be right."""
        pieces = self._inflate(_start(), keep_bookmarks) if self._is_deflated else self._copy()
        missing, crc = self.record.file_size, 0
        with closing(pieces):
            for piece in pieces:
                missing, crc = missing - len(piece), zlib_ng.crc32(piece, crc)
                if missing < 0 or (missing == 0 and crc != self.record.CRC):
                    raise self._damaged("its CRC is wrong")
                yield piece
        if missing:
            raise self._damaged("the data ends early")

    def _copy(self) -> Generator[bytes, None, None]:
        return pieces_of(self._stored.open(), READ_SIZE)

    def _inflated_part(self, offset: int, size: int) -> Generator[bytes, None, None]:
        if offset > READ_SIZE:
            self.check()
        earlier = [bookmark for bookmark in self._bookmarks if bookmark.position <= offset]
        bookmark = earlier[-1] if earlier else _start()
        position, end = bookmark.position, offset + size
        with closing(self._inflate(bookmark)) as pieces:
            for piece in pieces:
                yield piece[max(offset - position, 0) : end - position]
                position += len(piece)
                if position >= end:
                    return

    def _inflate(self, start: _Bookmark, keep_bookmarks: bool = False) -> Generator[bytes, None, None]:
        decoder, position, stored_position = start.decoder.copy(), start.position, start.stored_position
        spacing = max(READ_SIZE, self.record.file_size // _MOST_BOOKMARKS)
        next_bookmark = spacing
        rest = self._stored.part(stored_position, self._stored.size - stored_position)
        with closing(pieces_of(rest.open(), READ_SIZE // 16)) as stored_pieces:
            for stored in stored_pieces:
                for piece in self._decode(decoder, stored):
                    position += len(piece)
                    yield piece
                stored_position += len(stored)
                if decoder.eof:
                    return
                if keep_bookmarks and position >= next_bookmark:
                    self._bookmarks.append(_Bookmark(position, stored_position, decoder.copy()))
                    next_bookmark = position + spacing

    def _decode(self, decoder: Any, stored: bytes) -> Iterator[bytes]:
        """All that these bytes inflate to, in pieces of a bounded size."""
        try:
            while piece := decoder.decompress(stored, READ_SIZE):
                yield piece
                stored = decoder.unconsumed_tail
        except zlib_ng.error as error:  # type: ignore[misc]
            raise self._damaged(reason(error)) from error


def _start() -> _Bookmark:
    return _Bookmark(0, 0, zlib_ng.decompressobj(wbits=-zlib_ng.MAX_WBITS))
