"""Helpers for parsers whose input may be damaged."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from converters.errors import ConversionError, SourceError, reason
from converters.support import limits, memory

# What a value of the wrong type, size or depth raises in code that expects a well-formed document.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)
_COPY_AGAIN = "Copy or download it again."
_NO_MARKS = bytes(byte for byte in range(256) if byte not in b'"{}[],')
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
# The sizes of CPython's dictionaries, lists and small values.
_BYTES_PER_OBJECT, _BYTES_PER_LIST, _BYTES_PER_VALUE = 190, 90, 70


def malformed(
    file: object, detail: str, fix: str = _COPY_AGAIN, raises: type[ConversionError] = SourceError
) -> ConversionError:
    """The error for a file that does not keep to its format."""
    return raises(f"{file} is damaged or not in the expected format ({detail}). {fix}")


@contextmanager
def parsing(file: object, fix: str = _COPY_AGAIN, raises: type[ConversionError] = SourceError) -> Iterator[None]:
    """Reports any fault in the structure of a file as one error that names the file.

    It cannot tell such a fault from a bug. So only the decoding of a file into typed values belongs inside it, and
    whatever is done with those values belongs after it. A check made there raises `malformed` itself.
    """
    try:
        yield
    except _MALFORMED as error:
        detail = f"no entry {error}" if isinstance(error, KeyError) else reason(error)
        raise malformed(file, detail, fix, raises) from error


def json_object(data: bytes, unique_keys: bool = False) -> dict[str, Any]:
    """Decodes a JSON object of bounded depth. With `unique_keys`, a key may not have two values."""
    outline = _outline(data)
    _check_depth(outline)
    memory.require(_decoded_size(data, outline))
    value = json.loads(data, object_pairs_hook=_unambiguous if unique_keys else None)
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    return value


def _outline(data: bytes) -> bytes:
    """The brackets and commas of a JSON text, but for those in its strings. They show what decoding would build."""
    memory.require(2 * len(data))
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Two quotes in a row change nothing about which marks lie inside a string, and most strings hold none.
    marks = data.translate(None, _NO_MARKS).replace(b'""', b"")
    memory.require(marks.count(b'"') * _BYTES_PER_VALUE)
    return b"".join(marks.split(b'"')[::2])


def _check_depth(outline: bytes) -> None:
    brackets = outline.translate(_AS_SQUARE, b",")
    for _ in range(limits.NESTING):
        brackets = brackets.replace(b"[]", b"")  # the innermost level
    # Any other rest is unbalanced, which the decoder describes better.
    if b"[]" in brackets:
        raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")


def _decoded_size(data: bytes, outline: bytes) -> int:
    """About the most memory that decoding takes: the text, the characters of its strings, and the objects."""
    containers = outline.count(b"{") * _BYTES_PER_OBJECT + outline.count(b"[") * _BYTES_PER_LIST
    bytes_per_character = 1 if data.isascii() else 4
    return 2 * bytes_per_character * len(data) + containers + outline.count(b",") * _BYTES_PER_VALUE


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        first = values.setdefault(key, value)
        # NaN is not equal to itself.
        if first is not value and first != value:
            raise ValueError(f"the key {key!r} is given twice, with different values")
    return values
