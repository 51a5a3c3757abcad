"""The files that go with the weights: config.json, the tokenizer, the chat template and the generation config."""

import fnmatch
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from converters.errors import MappingError, SourceError, reason
from converters.mapping.language.spec import Beside
from converters.planning.option_values import as_json
from converters.planning.options import PathLike
from converters.storage import Location, locate
from converters.support import limits, plugins
from converters.support.untrusted import json_object, parsing

CONFIG = "config.json"
_COPIED = (
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model*", "tekken.json", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "spiece.model", "sentencepiece*.model",
    "*.tiktoken", "chat_template.jinja", "chat_template.json", "generation_config.json",
)  # fmt: skip
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True)
class ModelFiles:
    config: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    notices: tuple[str, ...] = ()


def load(config: PathLike | Mapping[str, Any] | None) -> ModelFiles:
    """From --config: a file, a folder, a model on the Hub, or the values themselves."""
    if config is None or isinstance(config, Mapping):
        return ModelFiles(as_json("config", config or {}))
    text = os.fspath(config)
    try:
        location = locate(text)
        if location.file():
            return ModelFiles(_read_config(location))
        if location.entries():
            return from_folder(location)
        if not _HUB_ID.fullmatch(text) or text.endswith(".json") or os.path.exists(text.partition("/")[0]):
            raise MappingError(f"Found no config at {location}. --config takes a file, a folder or a Hub model's ID.")
        return from_folder(_download(text))
    except SourceError as error:
        raise MappingError(str(error)) from error


def _read_config(file: Location) -> dict[str, Any]:
    with parsing(file, "Mend it, or give the values with --set KEY=VALUE.", MappingError):
        config = json_object(file.read(limits.SETTINGS_BYTES), unique_keys=True)
    config.pop("_name_or_path", None)  # often a path on someone's machine
    return config


def from_folder(folder: Location) -> ModelFiles:
    entries = folder.entries()
    if CONFIG not in entries:
        raise MappingError(f"{folder} has no {CONFIG}. Give the model's folder, or the config file itself.")
    names = sorted(name for pattern in _COPIED for name in fnmatch.filter(entries, pattern))
    files = {name: (folder / name).read() for name in names if not entries[name].is_folder}
    notices = ["additional_chat_templates is not copied."] if "additional_chat_templates" in entries else []
    return ModelFiles(_read_config(folder / CONFIG), files, tuple(notices))


def _download(model_id: str) -> Location:
    utilities = plugins.require("huggingface_hub.utils", "hub", f"No file or folder is called {model_id}, and a Hub ID")
    from huggingface_hub import snapshot_download

    had_bars = not utilities.are_progress_bars_disabled()
    utilities.disable_progress_bars()
    try:
        return locate(snapshot_download(model_id, allow_patterns=[CONFIG, *_COPIED]))
    except Exception as error:  # its own errors, and those of its HTTP client
        raise MappingError(
            f"{model_id} is no file or folder, and the Hub does not give it ({reason(error).splitlines()[0]}). "
            "Check the name; a gated model needs `hf auth login`."
        ) from error
    finally:
        if had_bars:
            utilities.enable_progress_bars()


def with_those_beside(given: ModelFiles, folder: Location, beside: Beside) -> ModelFiles:
    """Adds what the training code saved next to the checkpoint, where the user gave nothing else."""
    config, files, notices = given.config, dict(given.files), list(given.notices)
    if beside.config and (folder / beside.config).file() and not config:
        config = _read_config(folder / beside.config)
        notices.append(f"Read {beside.config} from beside the checkpoint.")
    found = {new: folder / old for old, new in beside.files.items() if (folder / old).file()}
    if found and not files:
        files = {name: file.read() for name, file in found.items()}
        notices += [beside.notice] if beside.notice else []
    return ModelFiles(config, files, tuple(notices))
