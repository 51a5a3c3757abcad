"""Which tokens begin and end a text, and stand for padding and for the unknown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from converters.errors import MappingError
from converters.layouts.gguf.tokenizer import kinds
from converters.layouts.gguf.tokenizer.saved import SavedTokenizer, shown
from converters.layouts.gguf.tokenizer.vocabulary import Vocabulary
from converters.support.text import some

# llama.cpp has no list of ends. It stops at eos, and at the ends of a turn and of a message.
_FURTHER_ENDS = ("eot", "eom")


@dataclass(frozen=True)
class Roles:
    # By GGUF's names for the roles.
    ids: dict[str, int]
    adds_bos: bool
    adds_eos: bool
    notices: list[str]


def of(tokenizer: SavedTokenizer, tokens: Vocabulary, config: Mapping[str, Any]) -> Roles:
    frame = tokenizer.frame
    for token_id in (*frame.before, *frame.after):
        if not tokens.has(token_id):
            raise MappingError(
                f"The tokenizer's post_processor adds the id {token_id}, for which there is no token or no row in the "
                "embedding. Give this model's tokenizer with --tokenizer."
            )
    ends = list(dict.fromkeys([*frame.after, *_candidates("eos", tokenizer, tokens, config)]))
    if not ends:
        raise MappingError(
            "Neither the tokenizer's eos_token nor an eos_token_id names a token of this model, and llama.cpp would "
            "stop at a token of its own choice. Give --set eos_token_id=N."
        )
    eos, *other_ends = ends
    # Those that llama.cpp knows by their text can do without a key.
    known_ends = kinds.table().known_ends
    other_ends.sort(key=lambda token_id: tokens.texts[token_id] in known_ends)
    ids = {"eos": eos} | dict(zip(_FURTHER_ENDS, other_ends, strict=False))

    # Without a bos, llama.cpp would take an ordinary token for it.
    starts = [*frame.before, *_candidates("bos", tokenizer, tokens, config), eos]
    ids["bos"] = starts[0]
    for role, name in (("unk", "unknown"), ("pad", "padding")):
        if candidates := _candidates(role, tokenizer, tokens, config):
            ids[name] = candidates[0]

    notices = _notices_of_frame(tokenizer)
    without_key = [tokens.texts[token_id] for token_id in other_ends[len(_FURTHER_ENDS) :]]
    if missed := [shown(text) for text in without_key if text not in known_ends]:
        notices.append(f"GGUF holds three ids of eos_token_id, so give llama.cpp {some(missed)} as stop words.")
    stated_ends = _stated("eos_token_id", tokenizer, config)
    if unused := [str(token_id) for token_id in dict.fromkeys(stated_ends) if token_id not in ends]:
        notices.append(f"llama.cpp will not stop at the eos_token_id {some(unused)}: it is no special token here.")
    return Roles(ids, bool(frame.before), bool(frame.after), notices)


def _candidates(role: str, tokenizer: SavedTokenizer, tokens: Vocabulary, config: Mapping[str, Any]) -> list[int]:
    """The usable ids that the files give for a role: the tokenizer's, then the generation config's and the config's."""
    own = []
    if role in tokenizer.roles:
        own.append(tokens.ids.get(tokenizer.roles[role], -1))
    own = [token_id for token_id in own if tokens.has(token_id)]
    stated = [token_id for token_id in _stated(f"{role}_token_id", tokenizer, config) if tokens.has(token_id)]
    if own:
        # A config often keeps its class's default id, which is an ordinary token in this tokenizer.
        stated = [token_id for token_id in stated if not tokens.is_ordinary(token_id)]
    return own + stated


def _stated(key: str, tokenizer: SavedTokenizer, config: Mapping[str, Any]) -> list[int]:
    return [*_ids_in(tokenizer.generation_config, key), *_ids_in(config, key)]


def _ids_in(config: Mapping[str, Any], key: str) -> list[int]:
    value = config.get(key)
    if value is None:
        return []
    listed = value if isinstance(value, list) else [value]
    if any(type(item) is not int for item in listed):
        raise MappingError(f"{key} is {shown(value)} in the config or the generation config. Make it an id or a list.")
    return listed


def _notices_of_frame(tokenizer: SavedTokenizer) -> list[str]:
    notices = []
    for key, added in (("add_bos_token", tokenizer.frame.before), ("add_eos_token", tokenizer.frame.after)):
        if tokenizer.settings.get(key) not in (None, bool(added)):
            notices.append(f"{key} in tokenizer_config.json contradicts the post_processor, which llama.cpp follows.")
    return notices
