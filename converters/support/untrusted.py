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


@contextmanager
def parsing(
    file: object, fix: str = "Copy or download it again.", raises: type[ConversionError] = SourceError
) -> Iterator[None]:
    """Reports any fault in the structure of a file as one error that names the file."""
    try:
        yield
    except _MALFORMED as error:
        detail = f"no entry {error}" if isinstance(error, KeyError) else reason(error)
        raise raises(f"{file} is damaged or not in the expected format ({detail}). {fix}") from error


def json_object(data: bytes, unique_keys: bool = False) -> dict[str, Any]:
    value = json.loads(data, object_pairs_hook=_unambiguous if unique_keys else None)
    if not isinstance(value, dict):
        raise ValueError("it must hold a JSON object")
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return value
    raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) is not value and values[key] != value:
            raise ValueError(f"the key {key!r} is given twice, with different values")
    return values
