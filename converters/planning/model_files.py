"""The files that go with the weights: config.json, the tokenizer, the chat templates and the generation config."""

import codecs
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from converters.errors import MappingError, SourceError
from converters.mapping.language.spec import Beside
from converters.mapping.resolve.config import Tokenizer
from converters.planning import hub
from converters.planning.options import PathLike
from converters.planning.options.values import as_json
from converters.storage import Location, locate
from converters.support import limits, tokenizer_json
from converters.support.globs import fits_any
from converters.support.text import size_text
from converters.support.untrusted import json_object, parsing

CONFIG = "config.json"
_GENERATION_CONFIG = "generation_config.json"
# What transformers saves for a tokenizer, and the generation config. Code is never copied.
_COPIED = (
    "tokenizer.json", "tokenizer.*.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "vocab.json", "vocab.txt", "merges.txt", "tekken.json", "tiktoken.model", "*.tiktoken",
    "tokenizer.model*", "spiece.model", "sentencepiece*.model", "spm*.model", "*.spm",
    "bpe.codes", "dict.txt", "byte_maps.json", "emoji.json", "normalizer.json", "prophetnet.tokenizer",
    "*_vocab.json", "vocab-*.json", "word_shape.json", "word_pronunciation.json",
    "chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja",
    _GENERATION_CONFIG,
)  # fmt: skip
# A model for images or audio needs these as a text model needs its tokenizer.
_PROCESSORS = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
# Older releases of ModelOpt and AutoGPTQ describe their quantization here, and not in config.json.
QUANTIZATION_FILES = ("hf_quant_config.json", "quantize_config.json")
# It lists the layers that sentence-transformers puts after the model, each in a folder of its own.
_SENTENCE_MODULES = "modules.json"
# All that is looked at in a Hugging Face source besides its weights.
OF_A_MODEL = (CONFIG, *_COPIED, *_PROCESSORS, *QUANTIZATION_FILES, _SENTENCE_MODULES)
# As --tokenizer, one of these stands for its folder.
_MAIN_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model", "vocab.json")
_TOKENIZER_TAKES = "--tokenizer takes a folder as transformers saves it, its tokenizer.json, or a Hub model's ID."
_SUBFOLDERS = {pattern.partition("/")[0] for pattern in _COPIED if "/" in pattern}


@dataclass(frozen=True)
class ModelFiles:
    config: dict[str, Any] = field(default_factory=dict)
    # The files to copy into the export, by name. A name in a subfolder has a slash.
    files: dict[str, bytes] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    # Whether the generation config merely lay beside --tokenizer, so that the model's own replaces it.
    borrows_generation_config: bool = False

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """One for all the steps of a batch, so that its files are parsed once."""
        return Tokenizer(self.files)


def load(config: PathLike | Mapping[str, Any] | None) -> ModelFiles:
    """Reads what --config names: a file, a folder, a model on the Hub, or the values themselves."""
    if config is None:
        return ModelFiles()
    if isinstance(config, Mapping):
        return ModelFiles(as_json("config", config))
    try:
        return _from_path_or_hub(os.fspath(config))
    except SourceError as error:  # It is the config that is at fault, not the checkpoint.
        raise MappingError(str(error)) from error


def _from_path_or_hub(name: str) -> ModelFiles:
    location = locate(name)
    if location.file():
        return ModelFiles(_read_config(location))
    if location.entries():
        return from_folder(location)
    if hub.may_be_an_id(name):
        return from_folder(hub.download(name, [CONFIG, *_COPIED]))
    raise MappingError(f"Found no config at {location}. --config takes a file, a folder or a Hub model's ID.")


def _read_config(file: Location) -> dict[str, Any]:
    data = file.read(limits.SETTINGS_BYTES)
    with parsing(file, "Mend it, or give the values with --set KEY=VALUE.", MappingError):
        config = json_object(data, unique_keys=True)
    config.pop("_name_or_path", None)  # often a path on someone's machine
    return config


def from_folder(folder: Location) -> ModelFiles:
    """Reads a model's config.json, with the tokenizer's files and the generation config."""
    if CONFIG not in _file_names(folder):
        raise MappingError(
            f"{folder} has no {CONFIG}. Give the model's folder, or the config file itself. "
            "For a tokenizer alone, there is --tokenizer."
        )
    return ModelFiles(_read_config(folder / CONFIG), _copied_from(folder))


def with_tokenizer(given: ModelFiles, tokenizer: PathLike) -> ModelFiles:
    """Puts what --tokenizer names in the place of all the files of the tokenizer that came with --config."""
    try:
        files = _tokenizer_files(os.fspath(tokenizer))
    except SourceError as error:  # It is the option that is at fault, not the checkpoint.
        raise MappingError(str(error)) from error
    if _GENERATION_CONFIG in given.files:
        return replace(given, files=files | {_GENERATION_CONFIG: given.files[_GENERATION_CONFIG]})
    return replace(given, files=files, borrows_generation_config=_GENERATION_CONFIG in files)


def _tokenizer_files(name: str) -> dict[str, bytes]:
    if not name:
        raise MappingError(f"--tokenizer is empty. {_TOKENIZER_TAKES}")
    location = locate(name)
    if location.file():
        if location.name not in _MAIN_TOKENIZER_FILES:
            return _renamed_tokenizer_json(location)
        folder = location.parent
    elif location.entries():
        folder = location
    elif hub.may_be_an_id(name):
        folder = hub.download(name, _COPIED)
    else:
        raise MappingError(f"Found no tokenizer at {location}. {_TOKENIZER_TAKES}")
    files = _copied_from(folder)
    if all(file == _GENERATION_CONFIG or "chat_template" in file for file in files):
        raise MappingError(f"{name} holds no tokenizer's files, such as {tokenizer_json.NAME}. {_TOKENIZER_TAKES}")
    return files


def _renamed_tokenizer_json(file: Location) -> dict[str, bytes]:
    """A tokenizer.json under another name. It is taken alone, since the files beside it may be another's."""
    files = {tokenizer_json.NAME: _read_as(tokenizer_json.NAME, file)}
    if not Tokenizer(files).size:
        raise MappingError(f"{file} is no {tokenizer_json.NAME}. {_TOKENIZER_TAKES}")
    return files


def _copied_from(folder: Location) -> dict[str, bytes]:
    return _read_all(folder, filter(_is_copied, sorted(_file_names(folder))))


def _read_all(folder: Location, names: Iterable[str]) -> dict[str, bytes]:
    """They are all held in memory, and a folder may have any number of them."""
    files = {name: folder / name for name in names}
    if sum(file.blob().size for file in files.values()) > limits.TOKENIZER_BYTES:
        raise SourceError(
            f"The tokenizer's files in {folder} are larger than the limit of {size_text(limits.TOKENIZER_BYTES)}. "
            "Remove those that the tokenizer does not use."
        )
    return {name: _read_as(name, file) for name, file in files.items()}


def _read_as(name: str, file: Location) -> bytes:
    """The bytes to write under this name. transformers cannot load JSON with the byte order mark of some editors."""
    data = file.read()
    return data.removeprefix(codecs.BOM_UTF8) if name.endswith(".json") else data


def _file_names(folder: Location) -> Iterator[str]:
    """The files in a folder, and in those of its subfolders that a tokenizer uses."""
    for name, entry in folder.entries().items():
        if not entry.is_folder:
            yield name
        elif name in _SUBFOLDERS:
            for inner_name, inner_entry in (folder / name).entries().items():
                if not inner_entry.is_folder:
                    yield f"{name}/{inner_name}"


def _is_copied(name: str) -> bool:
    return fits_any(name, _COPIED)


def with_those_beside(given: ModelFiles, folder: Location, beside: Beside) -> ModelFiles:
    """Adds what the training code saved next to the checkpoint, where the user gave nothing else."""
    result = given
    if beside.config and not given.config and (folder / beside.config).file():
        notice = f"Read {beside.config} from beside the checkpoint."
        result = replace(result, config=_read_config(folder / beside.config), notices=(*result.notices, notice))
    found = {new: folder / old for old, new in beside.files.items() if (folder / old).file()}
    if found and not given.files:
        result = replace(result, files={name: _read_as(name, file) for name, file in found.items()})
        if beside.notice:
            result = replace(result, notices=(*result.notices, beside.notice))
    return result


def config_in(folder: Location) -> dict[str, Any]:
    """The content of a folder's config.json. Empty if it has none."""
    return _read_config(folder / CONFIG) if (folder / CONFIG).file() else {}


def with_those_of_model(given: ModelFiles, folder: Location) -> ModelFiles:
    """Adds the files of the Hugging Face folder that is the source, where the user gave nothing else."""
    names = sorted(_file_names(folder))
    # The files of two tokenizers must not be mixed.
    has_other_tokenizer = bool(given.files.keys() - {_GENERATION_CONFIG})
    wanted = []
    for name in names:
        is_tokenizer = _is_copied(name) and name != _GENERATION_CONFIG
        if name in (_GENERATION_CONFIG, *_PROCESSORS, *QUANTIZATION_FILES) or (
            is_tokenizer and not has_other_tokenizer
        ):
            wanted.append(name)
    files = _read_all(folder, wanted)
    config = given.config or config_in(folder)
    notices = given.notices
    if config.get("auto_map"):
        notices += ("The config names code in auto_map, and code is never copied. Copy the model's .py files too.",)
    if _SENTENCE_MODULES in names:
        notices += (
            f"{_SENTENCE_MODULES} and its folders are not copied, and without them sentence-transformers gives other "
            "embeddings. Copy them and sentence_bert_config.json too.",
        )
    merged = files | given.files
    if given.borrows_generation_config and _GENERATION_CONFIG in files:
        merged[_GENERATION_CONFIG] = files[_GENERATION_CONFIG]
    return ModelFiles(config, merged, notices)


def first_with_config(folders: Iterable[Location]) -> Location | None:
    """The first of these folders that has a config.json."""
    for folder in dict.fromkeys(folders):
        with suppress(SourceError):  # The user may have no access above the checkpoint.
            if (folder / CONFIG).file():
                return folder
    return None
