"""Tiny tokenizers of each kind that llama.cpp has, trained by the tokenizers library and saved by transformers."""

import json

import support as s
import tokenizers
import transformers
from tokenizers import Regex, models, normalizers, pre_tokenizers, processors, trainers

TEXT = (
    "Dear  Zoë,\tit's 9876543 km; THEY'RE paying €2.71828 (40,000) to camelCase/HTTPServer/\n\n\n"
    "    if a<b:\r\n        pass  \nfaçade 東京の天気 Здравствуйте 🦊 ½ ...?!   "
)
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_LLAMA3 = _WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_PATTERNS = {
    "llama-bpe": _LLAMA3,
    "smaug-bpe": _LLAMA3,
    "qwen2": _WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES,
    "tekken": _CASED_WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES,
}
BYTE_LEVEL = [*_PATTERNS, "gpt-2", "smollm"]
SENTENCEPIECE = ["gemma2", "gemma3", "llama2", "metaspace-first", "metaspace-always", "metaspace-never"]
SPECIAL = ["<unk>", "<start>", "<stop>", "<turn>"]
ROWS = 512


def made(kind):
    tokenizer = _byte_level(kind) if kind in BYTE_LEVEL else _sentencepiece(kind)
    if kind not in ("qwen2", "gpt-2", "smollm"):
        tokenizer.post_processor = processors.TemplateProcessing("<start> $A", None, [("<start>", 1)])
    tokenizer.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    return tokenizer


def saved(folder, kind="qwen2", **settings):
    roles = {"bos_token": "<start>", "eos_token": "<stop>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=made(kind), **roles | settings).save_pretrained(folder)
    return folder


def edit(file, change):
    """Applies a function to the content of a JSON file."""
    content = s.read_json(file)
    change(content)
    s.write(file, content)


def _byte_level(kind):
    tokenizer = tokenizers.Tokenizer(models.BPE(ignore_merges=kind in ("llama-bpe", "tekken")))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    # Merges that are learnt on the whole text cross every boundary, so a wrong split shows in the ids.
    tokenizer.pre_tokenizer = as_bytes
    options = {"special_tokens": SPECIAL, "initial_alphabet": as_bytes.alphabet(), "show_progress": False}
    tokenizer.train_from_iterator([TEXT, "98 76 54 987 654 000"], trainers.BpeTrainer(vocab_size=420, **options))
    if kind in _PATTERNS:
        steps = [pre_tokenizers.Split(Regex(_PATTERNS[kind]), "isolated"), as_bytes]
    else:
        steps = [pre_tokenizers.Digits(individual_digits=True)] if kind == "smollm" else []
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def _sentencepiece(kind):
    learner = tokenizers.Tokenizer(models.BPE())
    learner.normalizer = marks = normalizers.Replace(" ", "▁")
    learner.train_from_iterator(TEXT[:100].split("/"), trainers.BpeTrainer(vocab_size=110, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]
    pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]]
    vocab = {piece: token_id for token_id, piece in enumerate(pieces)}
    model = models.BPE(vocab, list(map(tuple, learnt["merges"])), unk_token="<unk>", byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(SPECIAL)
    if kind.startswith("metaspace"):
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=kind.partition("-")[2], split=False)
    elif kind == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), marks])
    else:
        tokenizer.normalizer = marks
        tokenizer.add_tokens([tokenizers.AddedToken("▁▁", normalized=False)])
    if kind == "gemma3":
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    return tokenizer
