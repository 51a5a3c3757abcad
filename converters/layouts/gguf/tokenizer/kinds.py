"""Finds which of llama.cpp's tokenizers splits text as a saved one does. The kinds are data in configs/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from converters.layouts.gguf.tokenizer.saved import SavedTokenizer, Step, refusal, shown
from converters.support import bundled

# SentencePiece writes this for a space.
SPACE_MARK = "▁"
_UNSUPPORTED_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix")


@dataclass(frozen=True)
class Kind:
    model: str
    pre: str = "default"
    normalizer: Sequence[Step] = ()
    pre_tokenizer: Sequence[Step] = ()
    ignore_merges: bool = False
    add_space_prefix: bool = False
    # A small difference that no metadata can mend.
    notice: str | None = None

    @property
    def is_byte_level(self) -> bool:
        """False for SentencePiece's way, which merges characters and falls back to bytes."""
        return self.model == "gpt2"


@dataclass(frozen=True)
class Table:
    kinds: Sequence[Kind]
    defaults: Mapping[str, Step]
    known_ends: frozenset[str]


@cache
def table() -> Table:
    content = bundled.conventions("gguf-tokenizers")
    return Table([Kind(**kind) for kind in content["kinds"]], content["defaults"], frozenset(content["known_ends"]))


def kind_of(tokenizer: SavedTokenizer) -> Kind:
    """Refuses a tokenizer that fits no kind, since llama.cpp would load it under any name and give other ids."""
    for option in _UNSUPPORTED_OPTIONS:
        if tokenizer.model.get(option):
            raise refusal(f"model.{option}", f"is {shown(tokenizer.model[option])}")

    fitting = [kind for kind in table().kinds if _fit(tokenizer.pre_tokenizer, kind.pre_tokenizer)]
    if not fitting:
        raise refusal("pre_tokenizer", f"is {shown(tokenizer.pre_tokenizer)}, which is none of the known ones")
    fitting = [kind for kind in fitting if _fit(tokenizer.normalizer, kind.normalizer)]
    if not fitting:
        raise refusal("normalizer", f"is {shown(tokenizer.normalizer)}, which does not go with its pre_tokenizer")
    ignores_merges = tokenizer.model.get("ignore_merges") or False
    fitting = [kind for kind in fitting if kind.ignore_merges == ignores_merges]
    if not fitting:
        raise refusal("model.ignore_merges", f"is {shown(ignores_merges)}, which does not go with its pre_tokenizer")

    kind = fitting[0]
    if not kind.is_byte_level:
        _check_sentencepiece(tokenizer)
    return kind


def _fit(steps: Sequence[Step], wanted: Sequence[Step]) -> bool:
    if len(steps) != len(wanted):
        return False
    return all(values.items() <= _completed(step).items() for step, values in zip(steps, wanted, strict=True))


def _completed(step: Step) -> Step:
    """A step with the values that the tokenizers library gives it."""
    completed = {**table().defaults.get(step["type"], {}), **step}
    if step["type"] == "Metaspace" and step.get("add_prefix_space") is False:  # the older spelling
        completed["prepend_scheme"] = "never"
    return completed


def _check_sentencepiece(tokenizer: SavedTokenizer) -> None:
    if tokenizer.model.get("byte_fallback") is not True:
        raise refusal("model.byte_fallback", "is not true, but llama.cpp spells an unknown character in bytes")
    splits_words = any(step["type"] == "Metaspace" and _completed(step)["split"] for step in tokenizer.pre_tokenizer)
    if not splits_words:
        return
    for token in tokenizer.vocab:
        if SPACE_MARK in token[1:]:
            raise refusal("pre_tokenizer", f"has split set, but llama.cpp would join words into {shown(token)}")
