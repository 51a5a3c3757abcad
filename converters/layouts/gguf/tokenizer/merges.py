"""The order of a tokenizer's merges, in the two forms in which llama.cpp takes it."""

from collections.abc import Iterator

from converters.layouts.gguf.tokenizer.saved import SavedTokenizer, reading, refusal, shown
from converters.layouts.gguf.tokenizer.vocabulary import NORMAL, Vocabulary
from converters.support import memory, tokenizer_json

# Below minus any rank.
_LOWEST_SCORE = -1e9
# Real tokens are far shorter. The bound keeps a huge one from taking quadratic time.
_LONGEST_PART = 256
# A short text, and its place in a list and in a dictionary.
_BYTES_PER_MERGE = 150


def as_texts(tokenizer: SavedTokenizer) -> list[str]:
    """Each merge as "left right", for a byte-level tokenizer."""
    texts: dict[str, None] = {}
    for left, right in _checked(tokenizer):
        memory.require(_BYTES_PER_MERGE)
        text = f"{left} {right}"
        if text.count(" ") > 1:
            raise refusal("model.merges", f"has a space inside a part of {shown([left, right])}")
        # Of a repeated merge the tokenizers library keeps the last rank, and llama.cpp would keep the first.
        texts.pop(text, None)
        texts[text] = None
    if not texts:
        raise refusal("model.merges", "is empty, and llama.cpp loads no byte-level tokenizer without merges")
    return list(texts)


def as_scores(tokenizer: SavedTokenizer, tokens: Vocabulary) -> list[float]:
    """Each token's score: minus the rank of the first merge that makes it. llama.cpp makes the highest first."""
    rows = len(tokens.texts)
    scores = [_LOWEST_SCORE] * rows
    for rank, (left, right) in enumerate(_checked(tokenizer)):
        made = tokenizer.vocab[left + right]
        if made < rows and scores[made] == _LOWEST_SCORE:
            scores[made] = float(-rank)
    for text, token_type, score in zip(tokens.texts, tokens.types, scores, strict=True):
        if token_type == NORMAL and score == _LOWEST_SCORE:
            _require_out_of_reach(text, tokens)
    return scores


def _require_out_of_reach(text: str, tokens: Vocabulary) -> None:
    """For a token that no merge makes. llama.cpp knows no merges here, and joins any neighbours that form a token."""
    for cut in range(1, min(len(text), _LONGEST_PART)):
        parts = [text[:cut], text[cut:]]
        if all(tokens.is_ordinary(tokens.ids.get(part, -1)) for part in parts):
            raise refusal("model.merges", f"never makes {shown(text)}, but llama.cpp would, from {shown(parts)}")


def _checked(tokenizer: SavedTokenizer) -> Iterator[list[str]]:
    vocab = tokenizer.vocab
    with reading(tokenizer_json.NAME):
        for merge in tokenizer.file.merges():
            if len(merge) != 2:
                raise ValueError(f"model.merges has {shown(merge)}, which is no pair")
            left, right = merge
            if left not in vocab or right not in vocab or left + right not in vocab:
                raise ValueError(f"model.merges has {shown(merge)}, but model.vocab lacks a part or their whole")
            yield merge
