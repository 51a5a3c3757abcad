"""Reads the files that transformers saves for a tokenizer into typed values."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from converters.errors import MappingError, UsageError
from converters.support import tokenizer_json
from converters.support.text import some
from converters.support.tokenizer_json import TokenizerJson
from converters.support.untrusted import json_object, parsing

T = TypeVar("T")
Step = dict[str, Any]

SETTINGS = "tokenizer_config.json"
GENERATION_CONFIG = "generation_config.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_OLDER_FORMS = (".model", ".tiktoken", "vocab.json", "vocab.txt", "tekken.json")
_JSON_NAMES = {dict: "an object", list: "a list", str: "a text", int: "a whole number", bool: "true or false"}
_LONGEST_SHOWN = 300


@dataclass(frozen=True)
class AddedToken:
    """A token that is found in the text before the rest is split."""

    content: str
    # None if only its role names it.
    stated_id: int | None = None
    special: bool = True
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


class Frame(NamedTuple):
    """The ids that the post-processor puts around a text."""

    before: list[int]
    after: list[int]


@dataclass(frozen=True)
class SavedTokenizer:
    file: TokenizerJson
    # The options of the BPE model.
    model: Mapping[str, Any]
    vocab: dict[str, int]
    added: list[AddedToken]
    normalizer: list[Step]
    pre_tokenizer: list[Step]
    frame: Frame
    # The token for each role, such as eos.
    roles: dict[str, str]
    settings: Mapping[str, Any]
    generation_config: Mapping[str, Any]


def reading(name: str) -> AbstractContextManager[None]:
    return parsing(name, "Save the tokenizer again, or give another with --tokenizer.", MappingError)


def refusal(key: str, problem: str) -> MappingError:
    return MappingError(
        f"llama.cpp would split text into other ids than this tokenizer does: {key} in {tokenizer_json.NAME} "
        f"{problem}. Check that --tokenizer names this model's tokenizer, or leave out --format gguf."
    )


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def typed(value: Any, kind: type[T], key: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{key} must be {_JSON_NAMES[kind]}, not {shown(value)}")
    return value


def object_in(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    """The content of a JSON file. Empty if there is none."""
    with reading(name):
        return json_object(files.get(name, b"{}"))


def read(files: Mapping[str, bytes]) -> SavedTokenizer:
    _require_tokenizer_json(files)
    settings = object_in(files, SETTINGS)
    if "added_tokens_decoder" in settings:  # transformers then no longer heeds the older file.
        settings = object_in(files, _SPECIAL_TOKENS) | settings
    else:
        settings = settings | object_in(files, _SPECIAL_TOKENS)
    with reading(f"{SETTINGS} or {_SPECIAL_TOKENS}"):
        roles = {role: _content(settings[key], key) for role in _ROLES if settings.get(key := f"{role}_token")}
        added_by_settings = [*_added_by_settings(settings), *map(AddedToken, roles.values())]

    with reading(tokenizer_json.NAME):
        file = TokenizerJson(files[tokenizer_json.NAME])
        model = typed(file.content["model"], dict, "model")
        if model.get("type", "BPE") != "BPE" or "merges" not in model:
            raise refusal("model.type", f"is {shown(model.get('type'))}, and only BPE with its merges is written")
        if model["merges"] != []:
            raise ValueError("the file must be in UTF-8, and give model.merges once, as a list")
        listed = typed(file.content.get("added_tokens", []), list, "added_tokens")
        added = [_added_token(entry, typed(entry, dict, "an added token")["id"]) for entry in listed]
        return SavedTokenizer(
            file=file,
            model=model,
            vocab=_vocab(model),
            added=added + added_by_settings,
            normalizer=list(_steps(file.content.get("normalizer"), "normalizers")),
            pre_tokenizer=list(_steps(file.content.get("pre_tokenizer"), "pretokenizers")),
            frame=_frame(file.content.get("post_processor")),
            roles=roles,
            settings=settings,
            generation_config=object_in(files, GENERATION_CONFIG),
        )


def _require_tokenizer_json(files: Mapping[str, bytes]) -> None:
    if tokenizer_json.NAME in files:
        return
    older = [name for name in files if any(form in name for form in _OLDER_FORMS)]
    if not older:
        raise UsageError(
            "A GGUF file holds the model's tokenizer, and none was found. "
            f"Give --tokenizer FOLDER|HUB_ID, with a {tokenizer_json.NAME} in it."
        )
    raise UsageError(
        f"--format gguf needs a {tokenizer_json.NAME}, but the tokenizer has only {some(older)}. "
        "Give the published model's Hub ID as --tokenizer, or a folder that the family's class in transformers "
        "has saved, as in GemmaTokenizer.from_pretrained(FOLDER).save_pretrained(NEW_FOLDER)."
    )


def _vocab(model: Mapping[str, Any]) -> dict[str, int]:
    vocab: dict[str, int] = typed(model["vocab"], dict, "model.vocab")
    for token, token_id in vocab.items():
        if type(token_id) is not int or token_id < 0:
            raise ValueError(f"model.vocab gives {shown(token)} the id {shown(token_id)}")
    return vocab


def _content(token: Any, key: str) -> str:
    """The text of a token, which is saved alone or in an object."""
    return typed(token.get("content") if isinstance(token, dict) else token, str, key)


def _added_token(entry: Mapping[str, Any], token_id: Any) -> AddedToken:
    names = ("special", "normalized", "lstrip", "rstrip", "single_word")
    flags = {name: typed(entry.get(name, False), bool, f"an added token's {name}") for name in names}
    return AddedToken(_content(entry, "an added token's content"), typed(token_id, int, "an added token's id"), **flags)


def _added_by_settings(settings: Mapping[str, Any]) -> Iterator[AddedToken]:
    """The tokens that transformers adds as it loads, if tokenizer.json lacks them."""
    decoder = typed(settings.get("added_tokens_decoder") or {}, dict, "added_tokens_decoder")
    for number in sorted(decoder, key=int):
        yield _added_token(typed(decoder[number], dict, "an added token"), int(number))
    for key in ("additional_special_tokens", "extra_special_tokens"):
        tokens = settings.get(key) or []
        for token in tokens.values() if isinstance(tokens, dict) else typed(tokens, list, key):
            yield AddedToken(_content(token, key))


def _steps(step: Any, key_of_parts: str) -> Iterator[Step]:
    """The steps of a normalizer, a pre-tokenizer or a post-processor, without the sequences that group them."""
    if step is None:
        return
    step = typed(step, dict, f"each of the {key_of_parts}")
    if typed(step["type"], str, "a step's type") != "Sequence":
        yield step
        return
    for part in typed(step[key_of_parts], list, key_of_parts):
        yield from _steps(part, key_of_parts)


def _frame(post_processor: Any) -> Frame:
    steps = [step for step in _steps(post_processor, "processors") if step["type"] != "ByteLevel"]  # It adds no id.
    match steps:
        case []:
            frame = Frame([], [])
        case [{"type": "TemplateProcessing"} as step]:
            frame = _frame_of_template(step)
        case [{"type": "RobertaProcessing" | "BertProcessing", "cls": [_, first], "sep": [_, last]}]:
            frame = Frame([first], [last])
        case _:
            raise refusal("post_processor", f"is {shown(steps)}")
    for token_id in (*frame.before, *frame.after):
        typed(token_id, int, "an id in post_processor")
    if len(frame.before) > 1 or len(frame.after) > 1:
        raise refusal("post_processor", "adds several tokens at one end of a text, where llama.cpp adds one")
    return frame


def _frame_of_template(step: Step) -> Frame:
    pieces = typed(step["single"], list, "post_processor.single")
    if sum("Sequence" in piece for piece in pieces) != 1:
        raise refusal("post_processor", "does not give the text exactly once")
    frame = Frame([], [])
    side = frame.before
    for piece in pieces:
        if "Sequence" in piece:
            side = frame.after
        else:
            side.extend(step["special_tokens"][piece["SpecialToken"]["id"]]["ids"])
    return frame
