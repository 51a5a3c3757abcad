"""Helpers for parsers whose input may be damaged."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from converters.errors import ConversionError, SourceError, reason
from converters.support import limits

# What a value of the wrong type, size or depth raises in code that expects a well-formed document.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)
_COPY_AGAIN = "Copy or download it again."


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
    value = json.loads(data, object_pairs_hook=_unambiguous if unique_keys else None)
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    _check_depth(value)
    return value


def _check_depth(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for _ in range(limits.NESTING):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return
    raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        first = values.setdefault(key, value)
        # NaN is not equal to itself.
        if first is not value and first != value:
            raise ValueError(f"the key {key!r} is given twice, with different values")
    return values
