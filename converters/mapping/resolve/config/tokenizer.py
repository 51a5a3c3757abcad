"""Reads from a tokenizer's files how many tokens it has, and which ids its special ones have."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from converters.support import memory
from converters.support.globs import fits_any
from converters.support.protobuf import Message
from converters.support.tokenizer_json import TokenizerJson
from converters.support.untrusted import json_object

_MODEL_FILES = ("tokenizer.model*", "spiece.model", "sentencepiece*.model", "tiktoken.model", "*.tiktoken")
# A line of a tiktoken file: a token in Base64, and its id.
_TIKTOKEN_LINE = re.compile(rb"[A-Za-z0-9+/=]+ \d+\r?\n")
# In SentencePiece's ModelProto: the pieces, and a piece's text.
_PIECES, _PIECE_TEXT = 1, 1
_BYTES_PER_LINE = 170


class Tokenizer:
    """Each file is parsed only when a question needs it, since a vocabulary can have tens of megabytes."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        # The files that were needed, and are not what their name says. They are still copied.
        self.unreadable: set[str] = set()

    @cached_property
    def size(self) -> int:
        """The rows that its tokens need; 0 without a tokenizer."""
        tekken = _object(self._json("tekken.json").get("config")).get("default_vocab_size")
        highest = max([-1, *self._vocabulary.values(), *self._added_tokens.values()])
        return max(highest + 1, tekken if type(tekken) is int else 0)

    def special_id(self, role: str, usual_token: str | None) -> int | None:
        """The id of the token with a role such as eos_token, or of the usual one where the files name none."""
        token = self._settings.get(role, usual_token)
        if isinstance(token, dict):
            token = token.get("content")
        if not isinstance(token, str):
            return None
        if token in self._added_tokens:
            return self._added_tokens[token]
        return self._vocabulary.get(token)

    def id_for_generation(self, key: str) -> Any:
        """What generation_config.json gives for a key such as eos_token_id: an id, a list of them, or None."""
        value = self._json("generation_config.json").get(key)
        listed = value if isinstance(value, list) and key == "eos_token_id" else [value]
        return value if listed and all(type(item) is int and item >= 0 for item in listed) else None

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return self._json("special_tokens_map.json") | self._json("tokenizer_config.json")

    @cached_property
    def _added_tokens(self) -> dict[str, int]:
        """The added tokens that the small files list."""
        ids = _ids(self._json("added_tokens.json"))
        for number, token in _object(self._settings.get("added_tokens_decoder")).items():
            if re.fullmatch("[0-9]{1,18}", number):
                ids[str(_object(token).get("content"))] = int(number)
        return ids

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        """Each token's id. transformers too prefers tokenizer.json to the older files."""
        return self._from_tokenizer_json() or _ids(self._json("vocab.json")) or self._from_lines() or self._from_model()

    def _from_tokenizer_json(self) -> dict[str, int]:
        try:
            content = TokenizerJson(self._files.get("tokenizer.json", b"{}")).content
        except ValueError:
            self.unreadable.add("tokenizer.json")
            return {}
        vocabulary = _object(content.get("model")).get("vocab")
        if isinstance(vocabulary, list):  # A unigram model lists each token with its score.
            ids = {str(entry[0]): at for at, entry in enumerate(vocabulary) if isinstance(entry, list) and entry}
        else:
            ids = _ids(vocabulary)
        added = content.get("added_tokens")
        for token in map(_object, added if isinstance(added, list) else []):
            ids |= _ids({str(token.get("content")): token.get("id")})
        return ids

    def _from_lines(self) -> dict[str, int]:
        return _numbered(self._files.get("vocab.txt", b""))

    def _from_model(self) -> dict[str, int]:
        for name, data in self._files.items():
            if not fits_any(name, _MODEL_FILES):
                continue
            if _TIKTOKEN_LINE.match(data):
                return _numbered(data)
            try:
                return {piece.text(_PIECE_TEXT): at for at, piece in enumerate(Message(data).messages(_PIECES))}
            except (ValueError, LookupError, TypeError):
                self.unreadable.add(name)
        return {}

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return json_object(self._files.get(name, b"{}"))
        except ValueError:
            self.unreadable.add(name)
            return {}


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _ids(value: Any) -> dict[str, int]:
    return {token: number for token, number in _object(value).items() if type(number) is int}


def _numbered(text: bytes) -> dict[str, int]:
    """Each line with its number."""
    memory.require(max(text.count(b"\n"), text.count(b"\r")) * _BYTES_PER_LINE + 2 * len(text))
    return {line.decode(errors="backslashreplace"): number for number, line in enumerate(text.splitlines())}
