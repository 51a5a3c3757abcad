"""Decodes the records of an OCDBT index, as the documentation of tensorstore's `ocdbt` driver lays them out.

A manifest points to the root of a B+tree. Each record stores its entries column by column, mostly as varints.
tensorstore itself tells where a value lies only through a debugging call, which takes a kilobyte for each key.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import google_crc32c
import zstandard

from converters.support import limits, memory
from converters.support.text import size_text

MANIFEST = "manifest.ocdbt"

_NUMBERED_MANIFEST = re.compile(r"manifest\.[0-9a-f]{16}")
_MANIFEST_MAGIC, _NODE_MAGIC = bytes.fromhex("0cdb3a2a"), bytes.fromhex("0cdb20de")
_UNCOMPRESSED, _ZSTD = 0, 1
_SINGLE, _NUMBERED = 0, 1
_UUID_BYTES, _CHECKSUM_BYTES = 16, 4
_PIECE_BYTES = 1 << 20
# The Python objects of one entry while its node is decoded, without the key's characters.
_BYTES_PER_ENTRY = 200


class DataFile(NamedTuple):
    # Relative to the manifest's folder.
    path: str
    # The start of that path, to which the paths in a node of this file are relative.
    base: str


class Child(NamedTuple):
    """Where a node lies."""

    file: DataFile
    offset: int
    size: int
    # What all keys below the node start with. The node leaves it out.
    key_prefix: bytes = b""


class Leaf(NamedTuple):
    """Keys, and where each one's value lies: in a data file, or, where that is None, in `inline`."""

    keys: list[str]
    files: list[DataFile | None]
    offsets: list[int]
    sizes: list[int]
    inline: memoryview


def is_numbered(manifest: bytes) -> bool:
    """Whether the versions are in numbered files beside this one, as on storage that cannot replace a file safely."""
    return _read_config(_Reader(_body(manifest, _MANIFEST_MAGIC))) == _NUMBERED


def latest_numbered(names: Iterable[str]) -> str | None:
    """The newest numbered manifest among a folder's files."""
    return max(filter(_NUMBERED_MANIFEST.fullmatch, names), default=None)


def root(manifest: bytes) -> Child | None:
    """The root node of the latest version. None if the database is empty."""
    reader = _Reader(_body(manifest, _MANIFEST_MAGIC))
    _read_config(reader)
    files = _read_files(reader, base="")
    count = reader.count()
    reader.numbers(count)  # generations
    reader.take(count)  # heights
    file = files[reader.numbers(count)[-1]]
    offset = reader.numbers(count)[-1]
    size = reader.numbers(count)[-1]
    return Child(file, offset, size) if file.path else None


def decode_node(node: Child, record: bytes) -> Leaf | list[Child]:
    reader = _Reader(_body(record, _NODE_MAGIC))
    (height,) = reader.take(1)
    files = _read_files(reader, node.file.base)
    if height:
        return _read_children(reader, files, node.key_prefix)
    return _read_leaf(reader, files, node.key_prefix)


class _Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self._at = memoryview(data), 0

    def view(self, size: int) -> memoryview:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise ValueError("a record is cut short")
        return self._data[start : self._at]

    def take(self, size: int) -> bytes:
        view = self.view(size)
        memory.require(size)
        return bytes(view)

    def rest(self) -> memoryview:
        return self.view(len(self._data) - self._at)

    def number(self) -> int:
        return self.numbers(1)[0]

    def count(self) -> int:
        """The number of entries in the columns that follow."""
        count = self.number()
        if count > len(self._data):
            raise ValueError("a record is cut short")
        memory.require(count * _BYTES_PER_ENTRY)
        return count

    def numbers(self, count: int) -> list[int]:
        """A column of varints: seven bits to a byte, the lowest first, with the top bit set while more follow."""
        if bytes(self._data[self._at : self._at + count]).isascii():
            return list(self.take(count))
        numbers = []
        number = shift = 0
        for length, byte in enumerate(self._data[self._at :], start=1):
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                numbers.append(number)
                number = shift = 0
                if len(numbers) == count:
                    self._at += length
                    return numbers
            elif (shift := shift + 7) > 63:
                raise ValueError("a number is too long")
        raise ValueError("a record is cut short")

    def names(self, shared_lengths: Sequence[int], own_lengths: Sequence[int]) -> list[bytes]:
        """A column of keys or paths. Each but the first leaves out the start that it shares with the one before."""
        total = sum(shared_lengths) + sum(own_lengths)
        if total > limits.INDEX_KEY_BYTES:
            raise ValueError(f"a node's keys are longer than the limit of {size_text(limits.INDEX_KEY_BYTES)}")
        memory.require(2 * total)
        endings = self.take(sum(own_lengths))
        names = []
        name, at = b"", 0
        for shared, own in zip([0, *shared_lengths], own_lengths, strict=False):
            name = name[:shared] + endings[at : at + own]
            at += own
            names.append(name)
        return names


def _body(record: bytes, magic: bytes) -> memoryview:
    """What lies between a record's header and its checksum, decompressed."""
    memory.require(len(record))
    content, checksum = record[:-_CHECKSUM_BYTES], record[-_CHECKSUM_BYTES:]
    reader = _Reader(content)
    if reader.take(len(magic)) != magic:
        raise ValueError("it is no OCDBT record")
    if int.from_bytes(reader.take(8), "little") != len(record):
        raise ValueError("a record has the wrong length")
    if google_crc32c.value(content) != int.from_bytes(checksum, "little"):
        raise ValueError("a record fails its checksum")
    version, compression = reader.numbers(2)
    if version != 0 or compression not in (_UNCOMPRESSED, _ZSTD):
        raise ValueError("it is a newer kind of OCDBT, which a later release of ckpt-convert may read")
    return _decompressed(reader.rest()) if compression == _ZSTD else reader.rest()


def _decompressed(data: memoryview) -> memoryview:
    """Goes piece by piece, since a frame need not say how large it is."""
    stream = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    pieces = []
    try:
        while piece := stream.read(_PIECE_BYTES):
            pieces.append(piece)
            if len(pieces) * _PIECE_BYTES > limits.METADATA_BYTES:
                raise ValueError(f"a record is larger than the limit of {size_text(limits.METADATA_BYTES)}")
            # Joining the pieces takes as much again.
            memory.require(len(pieces) * len(piece))
    except zstandard.ZstdError as error:
        raise ValueError(error) from error
    return memoryview(b"".join(pieces))


def _read_config(reader: _Reader) -> int:
    """Gives the kind of manifest. The other settings matter only to a writer."""
    reader.take(_UUID_BYTES)
    kind = reader.number()
    reader.numbers(2)  # the largest inline value and node
    reader.take(1)  # the arity of the version tree
    if reader.number() == _ZSTD:
        reader.take(4)  # its level
    if kind not in (_SINGLE, _NUMBERED):
        raise ValueError(f"unknown kind of manifest {kind}")
    return kind


def _read_files(reader: _Reader, base: str) -> list[DataFile]:
    count = reader.count()
    shared_lengths = reader.numbers(max(0, count - 1))
    own_lengths = reader.numbers(count)
    base_lengths = reader.numbers(count)
    paths = reader.names(shared_lengths, own_lengths)
    memory.require(2 * count * len(base))
    return [
        DataFile(base + path.decode(), base + path[:base_length].decode())
        for path, base_length in zip(paths, base_lengths, strict=True)
    ]


def _read_children(reader: _Reader, files: Sequence[DataFile], key_prefix: bytes) -> list[Child]:
    count = reader.count()
    shared_lengths = reader.numbers(max(0, count - 1))
    own_lengths = reader.numbers(count)
    prefix_lengths = reader.numbers(count)
    first_keys = reader.names(shared_lengths, own_lengths)
    memory.require(count * len(key_prefix))
    prefixes = [key_prefix + key[:length] for key, length in zip(first_keys, prefix_lengths, strict=True)]
    child_files = [files[number] for number in reader.numbers(count)]
    offsets = reader.numbers(count)
    sizes = reader.numbers(count)
    return list(map(Child, child_files, offsets, sizes, prefixes))


def _read_leaf(reader: _Reader, files: Sequence[DataFile], key_prefix: bytes) -> Leaf:
    count = reader.count()
    shared_lengths = reader.numbers(max(0, count - 1))
    own_lengths = reader.numbers(count)
    memory.require(count * len(key_prefix))
    keys = [(key_prefix + key).decode() for key in reader.names(shared_lengths, own_lengths)]
    sizes = reader.numbers(count)
    is_in_file = reader.numbers(count)
    if max(is_in_file, default=0) > 1:
        raise ValueError("unknown kind of value")

    # Two columns hold only the values that lie in data files. The other values follow, end to end.
    file_numbers = iter(reader.numbers(sum(is_in_file)))
    file_offsets = iter(reader.numbers(sum(is_in_file)))
    inline_sizes = [size for size, in_file in zip(sizes, is_in_file, strict=True) if not in_file]
    inline_offsets = itertools.accumulate(inline_sizes, initial=0)
    return Leaf(
        keys,
        files=[files[next(file_numbers)] if in_file else None for in_file in is_in_file],
        offsets=[next(file_offsets if in_file else inline_offsets) for in_file in is_in_file],
        sizes=sizes,
        inline=reader.view(sum(inline_sizes)),
    )
