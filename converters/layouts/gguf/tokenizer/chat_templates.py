"""Gathers a tokenizer's chat templates from the places in which transformers has saved them."""

import io
import re
from collections.abc import Mapping
from typing import Any

from converters.layouts.gguf.tokenizer.saved import SETTINGS, object_in, reading, shown, typed

_KEY, _KEY_OF_NAMES = "tokenizer.chat_template", "tokenizer.chat_templates"
_DEFAULT = "default"
_DEFAULT_FILE = "chat_template.jinja"
_NAMED_FILE = re.compile(r"additional_chat_templates/(.+)\.jinja")
_PROCESSORS_FILE = "chat_template.json"


def metadata_of(files: Mapping[str, bytes], settings: Mapping[str, Any]) -> dict[str, str | list[str]]:
    """The templates by their GGUF keys. As in transformers, files of their own replace those in the settings."""
    templates = (
        _from_own_files(files)
        or _from_json(settings, SETTINGS)
        or _from_json(object_in(files, _PROCESSORS_FILE), _PROCESSORS_FILE)
    )
    values: dict[str, str | list[str]] = {}
    if _DEFAULT in templates:
        values[_KEY] = templates.pop(_DEFAULT)
    named = {re.sub("[^A-Za-z0-9]", "_", name): template for name, template in templates.items()}
    if named:
        values[_KEY_OF_NAMES] = list(named)
    return values | {f"{_KEY}.{name}": template for name, template in named.items()}


def _from_own_files(files: Mapping[str, bytes]) -> dict[str, str]:
    file_names = {match[1]: name for name in sorted(files) if (match := _NAMED_FILE.fullmatch(name))}
    if _DEFAULT_FILE in files:
        file_names[_DEFAULT] = _DEFAULT_FILE
    templates = {}
    for name, file_name in file_names.items():
        with reading(file_name):
            templates[name] = io.TextIOWrapper(io.BytesIO(files[file_name]), encoding="utf-8-sig").read()
    return templates


def _from_json(content: Mapping[str, Any], file_name: str) -> dict[str, str]:
    saved = content.get("chat_template") or {}
    with reading(file_name):
        if isinstance(saved, str):
            saved = {_DEFAULT: saved}
        elif isinstance(saved, list):
            saved = {entry["name"]: entry["template"] for entry in saved}
        elif not isinstance(saved, dict):
            raise ValueError(f"chat_template must be a text or a list of named texts, not {shown(saved)}")
        for name, template in saved.items():
            typed(name, str, "a chat template's name")
            typed(template, str, "chat_template").encode()  # JSON can spell half a character, and GGUF cannot.
    return dict(saved)
