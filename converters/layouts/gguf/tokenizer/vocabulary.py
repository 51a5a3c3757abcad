"""The text and the type of the token for each row of the embedding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from converters.errors import MappingError
from converters.layouts.gguf.tokenizer.kinds import SPACE_MARK, Kind
from converters.layouts.gguf.tokenizer.saved import AddedToken, SavedTokenizer, reading, refusal, shown
from converters.support import memory, tokenizer_json
from converters.support.text import some

# llama.cpp's types. It looks for the second to the fourth in a text before it splits the rest.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

_BYTE_TOKENS = {f"<0x{byte:02X}>": byte for byte in range(256)}
# The bytes that UTF-8 uses in characters beyond ASCII.
_BEYOND_ASCII = (*range(0x80, 0xC0), *range(0xC2, 0xF5))
# An entry in the index, in the lists of texts, types and scores, and a score or a made-up text.
_BYTES_PER_ROW = 150


@dataclass(frozen=True)
class Vocabulary:
    texts: list[str]
    types: list[int]
    # Every token's id, also where the embedding has no row for it.
    ids: Mapping[str, int]
    notices: list[str]

    def has(self, token_id: int) -> bool:
        """Whether this id has both a row and a token."""
        return 0 <= token_id < len(self.types) and self.types[token_id] != UNUSED

    def is_ordinary(self, token_id: int) -> bool:
        return self.has(token_id) and self.types[token_id] == NORMAL


def of(tokenizer: SavedTokenizer, kind: Kind, rows: int) -> Vocabulary:
    memory.require(max(rows, len(tokenizer.vocab)) * _BYTES_PER_ROW)
    added = _distinct(tokenizer.added)
    ids = _ids_as_loaded(tokenizer.vocab, added.values())
    texts = _texts_by_id(ids, added, rows)

    types = [NORMAL if text else UNUSED for text in texts]
    for text, token_type in _unusual_types(tokenizer, kind, added.values()).items():
        if ids.get(text, rows) < rows:
            types[ids[text]] = token_type
    for token_id, text in enumerate(texts):
        if not text:
            texts[token_id] = _filler(token_id, ids)

    usable = [token for token in added.values() if ids[token.content] < rows]
    _check_added(usable)
    _check_texts(texts)
    notices = _notices_of_added(list(added.values()), ids, rows)
    if not kind.is_byte_level:
        notices += _notices_of_sentencepiece(usable, kind, ids)
    return Vocabulary(texts, types, ids, notices)


def _distinct(tokens: Iterable[AddedToken]) -> dict[str, AddedToken]:
    """Each added token as it is first described. It is special if any file says so."""
    distinct: dict[str, AddedToken] = {}
    for token in tokens:
        first = distinct.setdefault(token.content, token)
        if token.special and not first.special:
            distinct[token.content] = replace(first, special=True)
    distinct.pop("", None)  # The tokenizers library skips it.
    return distinct


def _ids_as_loaded(vocab: dict[str, int], added: Iterable[AddedToken]) -> dict[str, int]:
    """The tokenizers library numbers new tokens on from the vocabulary's size, whatever ids the file states."""
    ids = dict(vocab)
    for token in added:
        ids.setdefault(token.content, len(ids))
    return ids


def _texts_by_id(ids: Mapping[str, int], added: Mapping[str, AddedToken], rows: int) -> list[str]:
    """A text for each row, which is empty if no token has that id."""
    texts = [""] * rows
    for text, token_id in ids.items():
        if token_id >= rows:
            if text in added:
                continue  # as Gemma 3's token for images is, in its models for text
            raise MappingError(
                f"The tokenizer has {max(ids.values()) + 1} tokens, but the embedding has {rows} rows (vocab_size), "
                "so ordinary text would get ids that the model lacks. Give this model's tokenizer with --tokenizer."
            )
        if texts[token_id]:
            raise refusal("model.vocab", f"leaves {shown(texts[token_id])} and {shown(text)} with the id {token_id}")
        texts[token_id] = text
    return texts


def _unusual_types(tokenizer: SavedTokenizer, kind: Kind, added: Iterable[AddedToken]) -> dict[str, int]:
    types = {}
    for token in added:
        # Gemma lists its runs of spaces as added, though merges make them. llama.cpp would print their marks.
        is_merged = not kind.is_byte_level and SPACE_MARK in token.content and token.content in tokenizer.vocab
        if token.special:
            types[token.content] = CONTROL
        elif not is_merged:
            types[token.content] = USER_DEFINED
    if not kind.is_byte_level:
        types |= dict.fromkeys(_BYTE_TOKENS, BYTE)
        unknown = tokenizer.model.get("unk_token")
        if isinstance(unknown, str) and unknown in types:
            types[unknown] = UNKNOWN
    return types


def _filler(token_id: int, taken: Mapping[str, int]) -> str:
    """A text for a row without a token. llama.cpp stops if two rows have the same."""
    text = f"[PAD{token_id}]"
    while text in taken:
        text += "_"
    return text


def _check_added(tokens: Iterable[AddedToken]) -> None:
    for token in tokens:
        if token.rstrip or token.single_word:
            flag = "rstrip" if token.rstrip else "single_word"
            raise refusal("added_tokens", f"sets {flag} for {shown(token.content)}, which llama.cpp ignores")


def _check_texts(texts: Iterable[str]) -> None:
    with reading(tokenizer_json.NAME):
        for text in texts:
            # llama.cpp ends a text there, and would take the start for the whole. It renames an empty one.
            if text.encode().find(0) > 0:
                raise refusal("model.vocab", f"has a NUL character inside {shown(text)}")


def _lacks_bytes(ids: Mapping[str, int]) -> bool:
    present = {byte for token, byte in _BYTE_TOKENS.items() if token in ids}
    present |= {byte for byte in range(0x80) if chr(byte) in ids}
    return not present.issuperset((*range(0x80), *_BEYOND_ASCII))


def _notices_of_added(added: list[AddedToken], ids: Mapping[str, int], rows: int) -> list[str]:
    without_row = [token for token in added if ids[token.content] >= rows]
    renumbered = [token for token in added if token.stated_id not in (None, ids[token.content])]
    stripping = [token for token in added if token.lstrip]
    notices = []
    if without_row:
        notices.append(f"The embedding has no row for the added {_listed(without_row)}, so the GGUF file lacks them.")
    if renumbered:
        notices.append(f"The ids of {_listed(renumbered)} are those that transformers gives, not those in the files.")
    if stripping:
        notices.append(f"llama.cpp ignores lstrip, so it keeps the spaces before {_listed(stripping)}.")
    return notices


def _notices_of_sentencepiece(added: list[AddedToken], kind: Kind, ids: Mapping[str, int]) -> list[str]:
    notices = []
    if _lacks_bytes(ids):
        notices.append("The tokenizer lacks some <0xNN> tokens, so llama.cpp fails on a character that needs one.")
    # The normalizer is applied to such a token too, which then takes in the space before it.
    normalized = [token for token in added if token.normalized]
    if normalized and kind.normalizer and kind.add_space_prefix:
        notices.append(f"llama.cpp ignores normalized, so the spaces around {_listed(normalized)} get other ids.")
    return notices


def _listed(tokens: Iterable[AddedToken]) -> str:
    return some([shown(token.content) for token in tokens])
