"""The tokenizer's part of a GGUF file's metadata, from the files that transformers saves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from converters.layouts.gguf.tokenizer import chat_templates, kinds, merges, roles, saved, vocabulary

Value = str | bool | int | list[str] | list[float] | list[int]

_PREFIX = "tokenizer.ggml."


@dataclass(frozen=True)
class TokenizerMetadata:
    # By their whole GGUF keys.
    values: dict[str, Value]
    notices: tuple[str, ...]


def metadata_of(files: Mapping[str, bytes], config: Mapping[str, Any], rows: int) -> TokenizerMetadata:
    """What llama.cpp needs to give the same ids, for an embedding of `rows` rows. Refuses where it would not."""
    tokenizer = saved.read(files)
    kind = kinds.kind_of(tokenizer)
    tokens = vocabulary.of(tokenizer, kind, rows)
    special = roles.of(tokenizer, tokens, config)

    values: dict[str, Value] = {"model": kind.model, "pre": kind.pre, "tokens": tokens.texts}
    values["token_type"] = tokens.types
    if kind.is_byte_level:
        values["merges"] = merges.as_texts(tokenizer)
    else:
        values["scores"] = merges.as_scores(tokenizer, tokens)
        values["add_space_prefix"] = kind.add_space_prefix
    values |= {f"{role}_token_id": token_id for role, token_id in special.ids.items()}
    # Without these keys, llama.cpp goes by the kind of tokenizer.
    values |= {"add_bos_token": special.adds_bos, "add_eos_token": special.adds_eos}

    values = {_PREFIX + key: value for key, value in values.items()}
    values |= chat_templates.metadata_of(files, tokenizer.settings)
    notices = [kind.notice] if kind.notice else []
    return TokenizerMetadata(values, (*notices, *tokens.notices, *special.notices))
