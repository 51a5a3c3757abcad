"""A hash of what mapping documents say. It sees the order of keys where that changes the export, and only there."""

import hashlib
import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from converters.mapping.language.adjustments import OPERATIONS
from converters.support.globs import fits_any

_ORDERED_MAPS = (
    "rules.parts.*",
    "rules.join.*",
    "optional",
    "ties",
    "layouts.*.join",
    "layouts.*.scalars",
    "layouts.*.rename",
    "config.aliases",
    "components",
    "config.computed",
)
_ADJUSTMENTS = ("adjust", "rules.adjust")


def digest(*documents: Mapping[str, Any]) -> str:
    text = json.dumps([_comparable(document, "") for document in documents])
    return hashlib.sha256(text.encode()).hexdigest()


def _comparable(value: Any, path: str) -> Any:
    """The value with each map as its sorted entries, followed by the order of those keys whose order matters."""
    if isinstance(value, list):
        return [_comparable(item, path) for item in value]
    if not isinstance(value, Mapping):
        return value
    if fnmatchcase(path, "components.*.mapping"):
        path = ""  # A component's mapping is a document of its own.
    entries = {key: _comparable(value[key], f"{path}.{key}" if path else key) for key in sorted(value)}
    return [entries, _ordered_keys(value, path)]


def _ordered_keys(value: Mapping[str, Any], path: str) -> list[str]:
    if path in _ADJUSTMENTS:
        return [key for key in value if key in OPERATIONS]
    if fits_any(path, _ORDERED_MAPS):
        return list(value)
    return []
