"""Scans Flax's msgpack files for where each array's bytes lie, without loading them."""

import math
import re
import struct
from typing import Any, NamedTuple

from converters.core import dtypes
from converters.core.boxes import Shape
from converters.sources.base import check_shape
from converters.storage import Blob, Location
from converters.support import limits
from converters.support.untrusted import parsing

# How transformers splits a large Flax model.
SHARD = re.compile(r"(?P<stem>.+)-[0-9]+-of-(?P<count>[0-9]{1,5})\.msgpack")

_TENSORFLOW_DATA = re.compile(r"\.data-[0-9]{5}-of-[0-9]{5}$")
# A map that is not empty, and the start of its first key.
_FIRST_KEY = re.compile(rb"(?:[\x81-\x8f]|\xde..|\xdf\x00...)(?:[\xa1-\xbf]|\xd9.)[\w\xc2-\xf4]", re.S)
_WINDOW = 1 << 14
_MOST_VALUES = 10 * limits.ARRAYS
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_LENGTH_FOLLOWS = {
    first + position: (kind, code)
    for first, kind, codes in (
        (0xC4, "binary", "BHI"),
        (0xC7, "extension", "BHI"),
        (0xD9, "text", "BHI"),
        (0xDC, "list", "HI"),
        (0xDE, "map", "HI"),
    )
    for position, code in enumerate(codes)
}
_LENGTH_IN_TAG = {
    first + length: (kind, length)
    for first, kind, count in ((0x80, "map", 16), (0x90, "list", 16), (0xA0, "text", 32))
    for length in range(count)
} | {0xD4 + power: ("extension", 1 << power) for power in range(5)}
_ARRAY, _COMPLEX, _SCALAR, _TUPLE = 1, 2, 3, 4


class Inline(NamedTuple):
    """An array whose bytes are these parts, end to end."""

    shape: Shape
    dtype: dtypes.DType
    parts: tuple[Blob, ...]


def is_msgpack(file: Location) -> bool:
    """The format has no magic number, so the name must suggest it, or the file start as a tree does."""
    entry = file.file()
    if entry is None or _TENSORFLOW_DATA.search(file.name):
        return False
    head = Blob(file, 0, min(entry.size, 64)).read()
    # Orbax's file may hold an empty tree or a list; TensorFlow's file of that name is text.
    is_named = file.name.endswith(".msgpack") or (file.name == "checkpoint" and head[:1] >= b"\x80" and head[0] < 0xE0)
    return is_named or bool(_FIRST_KEY.match(head))


def scan(file: Location) -> Any:
    """The file's tree, with an Inline in place of each array."""
    file.refuse_pointer()
    with parsing(file):
        scanner = _Scanner(file.blob())
        tree = scanner.value(depth=0)
        if scanner.at != scanner.file.size:
            raise ValueError("more data follows the tree")
        return tree


class _Scanner:
    def __init__(self, file: Blob) -> None:
        self.file, self.at = file, 0
        self._window, self._window_at = b"", 0
        self._values = 0

    def _skip(self, size: int) -> int:
        start, self.at = self.at, self.at + size
        if self.at > self.file.size:
            raise ValueError("the file is cut short")
        return start

    def _take(self, size: int) -> bytes:
        start = self._skip(size)
        if self.at > self._window_at + len(self._window):
            self._window = self.file.part(start, min(max(size, _WINDOW), self.file.size - start)).read()
            self._window_at = start
        return self._window[start - self._window_at : self.at - self._window_at]

    def _number(self, code: str) -> Any:
        return struct.unpack(f">{code}", self._take(struct.calcsize(f">{code}")))[0]

    def value(self, depth: int) -> Any:
        self._values += 1
        if depth > limits.NESTING or self._values > _MOST_VALUES:
            raise ValueError(f"past the limit of {limits.NESTING} levels or {_MOST_VALUES:,} values")
        tag = self._take(1)[0]
        if tag < 0x80 or tag >= 0xE0:
            return tag if tag < 0x80 else tag - 256
        if tag in _CONSTANTS:
            return _CONSTANTS[tag]
        if tag in _NUMBERS:
            return self._number(_NUMBERS[tag])
        if tag in _LENGTH_FOLLOWS:
            kind, code = _LENGTH_FOLLOWS[tag]
            return self._sized(kind, self._number(code), depth + 1)
        kind, length = _LENGTH_IN_TAG[tag]
        return self._sized(kind, length, depth + 1)

    def _sized(self, kind: str, length: int, depth: int) -> Any:
        if kind in ("list", "map") and length > limits.ARRAYS:
            raise ValueError(f"more entries than the limit of {limits.ARRAYS:,}")
        if kind == "binary":
            return self.file.part(self._skip(length), length)
        if kind == "text":
            return self._take(length).decode()
        if kind == "list":
            return [self.value(depth) for _ in range(length)]
        if kind == "extension":
            return self._extension(length, depth)
        entries = {self.value(depth): self.value(depth) for _ in range(length)}
        if len(entries) != length:
            raise ValueError("a key is repeated")
        return _join_chunks(entries) if "__msgpack_chunked_array__" in entries else entries

    def _extension(self, length: int, depth: int) -> Any:
        kind, end = self._number("b"), self.at + length
        if kind not in (_ARRAY, _COMPLEX, _SCALAR, _TUPLE):
            raise ValueError(f"unknown extension type {kind}")
        content = self.value(depth)
        if self.at != end:
            raise ValueError("an array's length is wrong")
        if kind in (_COMPLEX, _TUPLE):
            return complex(*content) if kind == _COMPLEX else content
        shape, dtype, data = content
        if dtype.startswith(("str", "bytes")):
            return None
        return _checked(Inline(tuple(shape), dtypes.parse(dtype), (data,)))


def _join_chunks(entries: dict[str, Any]) -> Inline:
    shape, chunks = ([part[str(at)] for at in range(len(part))] for part in (entries["shape"], entries["chunks"]))
    (dtype,) = {chunk.dtype for chunk in chunks}
    return _checked(Inline(tuple(shape), dtype, tuple(part for chunk in chunks for part in chunk.parts)))


def _checked(array: Inline) -> Inline:
    check_shape(array.shape, array.dtype)
    if sum(part.size for part in array.parts) != math.prod(array.shape) * array.dtype.itemsize:
        raise ValueError("an array's bytes do not match its shape")
    return array
