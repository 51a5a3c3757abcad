"""The tokenizer's GGUF metadata. tests/consumers holds it to the ids that llama.cpp gives."""

import json
import tracemalloc
from contextlib import suppress

import pytest
import support as s
import transformers
from made_tokenizers import BYTE_LEVEL, ROWS, SENTENCEPIECE, edit, saved

from converters.errors import MappingError, UsageError
from converters.layouts.gguf.tokenizer import metadata_of
from converters.support.tokenizer_json import TokenizerJson


@pytest.fixture
def folder(tmp_path):
    return saved(tmp_path / "tokenizer")


def described(folder, rows=ROWS, **config):
    metadata = metadata_of(s.contents(folder), config, rows)
    values = {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in metadata.values.items()}
    return values | {"notices": " ".join(metadata.notices)}


def loaded(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def put(content, path, value):
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in parents:
        content = content[key]
    content[last] = value


def change(file, path, value):
    edit(file, lambda content: put(content, path, value))


@pytest.mark.parametrize("kind", BYTE_LEVEL)
def test_a_byte_level_tokenizer_is_named_by_its_pattern(kind, tmp_path):
    got = described(saved(tmp_path, kind))
    assert (got["model"], got["pre"]) == ("gpt2", kind)
    assert bool(got["notices"]) == (kind == "tekken")
    assert got["merges"] == [" ".join(pair) for pair in s.read_json(tmp_path / "tokenizer.json")["model"]["merges"]]
    assert (got["add_bos_token"], got["add_eos_token"]) == (loaded(tmp_path).encode("") == [1], False)


@pytest.mark.parametrize("kind", SENTENCEPIECE)
def test_scores_follow_the_merges(kind, tmp_path):
    got = described(saved(tmp_path, kind))
    assert got["model"] == "llama"
    assert got["add_space_prefix"] == loaded(tmp_path).tokenize("D")[0].startswith("▁")
    scores = dict(zip(got["tokens"], got["scores"], strict=True))
    merges = s.read_json(tmp_path / "tokenizer.json")["model"]["merges"]
    assert [scores["".join(pair)] for pair in merges] == [-rank for rank in range(len(merges))]
    assert scores["D"] < -len(merges)
    types = dict(zip(got["tokens"], got["token_type"], strict=True))
    assert [types[text] for text in ("▁▁", "<unk>", "<stop>", "<think>", "[PAD511]", "<0x0A>")] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("kind", ["qwen2", "gemma3"])
@pytest.mark.parametrize(
    "rewritten",
    [
        lambda content: json.dumps(content, separators=(",", ":"), sort_keys=True).encode(),
        lambda content: json.dumps(content, indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda content: json.dumps(
            content | {"model": content["model"] | {"merges": list(map(" ".join, content["model"]["merges"]))}}
        ).encode(),
    ],
    ids=["compact", "windows", "older-merges"],
)
def test_the_spelling_of_the_file_makes_no_difference(kind, rewritten, tmp_path):
    want = described(saved(tmp_path, kind))
    file = tmp_path / "tokenizer.json"
    file.write_bytes(rewritten(s.read_json(file)))
    assert described(tmp_path) == want


def test_merges_are_read_whole_and_never_held():
    merges = [[f'▁"{number}]', "\\"] for number in range(100_000)]
    data = json.dumps({"model": {"vocab": {'"merges": [': 0, "merges": 1}, "merges": merges}}, indent=2).encode()
    tracemalloc.start()
    file = TokenizerJson(data)
    assert all(got == want for got, want in zip(file.merges(), merges, strict=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) / 2
    assert file.content["model"]["vocab"] == {'"merges": [': 0, "merges": 1}


def test_added_tokens_get_the_ids_that_transformers_gives(folder):
    change(folder / "tokenizer.json", "added_tokens.4.id", 500)
    decoder = {"501": {"content": "<late>", "special": True}}
    edit(folder / "tokenizer_config.json", lambda c: c.update(added_tokens_decoder=decoder, pad_token="[PAD511]"))
    got, reference = described(folder), loaded(folder)
    assert {text: got["tokens"].index(text) for text in reference.get_vocab()} == reference.get_vocab()
    assert got["padding_token_id"] == reference.pad_token_id
    assert len(set(got["tokens"])) == ROWS
    assert '"<think>", "<late>" are those that transformers gives' in got["notices"]


def test_only_added_tokens_may_lack_a_row(folder):
    size = len(loaded(folder))
    got = described(folder, size - 1)
    assert len(got["tokens"]) == size - 1
    assert 'no row for the added "<think>"' in got["notices"]
    with pytest.raises(MappingError, match=f"has {size} tokens, but the embedding has {size - 2} rows"):
        described(folder, size - 2)


def test_every_end_gets_a_key_unless_llama_cpp_knows_its_text(tmp_path):
    folder = saved(tmp_path, extra_special_tokens=["<|im_end|>", "<call>", "<more>"])
    known, call, more = loaded(folder).convert_tokens_to_ids(["<|im_end|>", "<call>", "<more>"])
    s.write(folder / "generation_config.json", {"eos_token_id": [known, 3, 2]})
    got = described(folder, eos_token_id=[call, 100])  # The last is an ordinary token.
    assert [got[f"{role}_token_id"] for role in ("eos", "eot", "eom")] == [2, 3, call]
    assert got["notices"] == "llama.cpp will not stop at the eos_token_id 100: it is no special token here."
    assert '"<more>" as stop words' in described(folder, eos_token_id=[call, more])["notices"]


def test_ids_come_from_whichever_file_has_them(folder):
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(MappingError, match="--set eos_token_id"):
        described(folder, eos_token_id=ROWS)
    assert described(folder, eos_token_id=[3, 2], pad_token_id=-1)["eos_token_id"] == 3
    s.write(folder / "generation_config.json", {"eos_token_id": 1})
    assert described(folder, eos_token_id=3)["eos_token_id"] == 1
    s.write(folder / "special_tokens_map.json", {"eos_token": {"content": "<stop>"}, "unk_token": "<unk>"})
    got = described(folder, eos_token_id=3)
    assert (got["eos_token_id"], got["unknown_token_id"]) == (2, 0)


def test_the_post_processor_says_what_is_added(tmp_path):
    folder = saved(tmp_path, "llama-bpe")
    edit(folder / "tokenizer.json", lambda content: content["post_processor"]["single"].reverse())
    change(folder / "tokenizer_config.json", "add_bos_token", True)
    got = described(folder)
    assert loaded(folder).encode("") == [1]
    assert (got["add_bos_token"], got["add_eos_token"], got["eos_token_id"], got["eot_token_id"]) == (False, True, 1, 2)
    assert "add_bos_token in tokenizer_config.json contradicts" in got["notices"]


@pytest.mark.parametrize("as_files", [True, False])
def test_named_chat_templates_are_kept(as_files, folder):
    tokenizer = loaded(folder)
    tokenizer.chat_template = {"default": "plain\né", "tool_use": "with tools"}
    tokenizer.save_pretrained(folder, save_jinja_files=as_files)
    got = described(folder)
    assert (got["chat_template"], got["chat_template.tool_use"]) == ("plain\né", "with tools")
    assert got["chat_templates"] == ["tool_use"]


def test_the_chat_template_is_the_one_that_transformers_takes(folder):
    assert "chat_template" not in described(folder)
    s.write(folder / "chat_template.json", {"chat_template": "of the processor"})
    assert described(folder)["chat_template"] == "of the processor"
    change(folder / "tokenizer_config.json", "chat_template", "of the settings")
    assert described(folder)["chat_template"] == "of the settings"
    (folder / "chat_template.jinja").write_bytes(b"of its\r\nown file")
    assert described(folder)["chat_template"] == loaded(folder).chat_template == "of its\nown file"


@pytest.mark.parametrize(
    ("kind", "path", "value", "key"),
    [
        ("qwen2", "pre_tokenizer.pretokenizers.0.pattern.Regex", r"\w+", "pre_tokenizer"),
        ("qwen2", "pre_tokenizer.pretokenizers.0.behavior", "Removed", "pre_tokenizer"),
        ("gpt-2", "pre_tokenizer.pretokenizers.0.add_prefix_space", True, "pre_tokenizer"),
        ("smollm", "pre_tokenizer.pretokenizers.0.individual_digits", False, "pre_tokenizer"),
        ("metaspace-first", "pre_tokenizer.split", True, "pre_tokenizer"),
        ("qwen2", "normalizer", {"type": "Lowercase"}, "normalizer"),
        ("gemma2", "normalizer", None, "normalizer"),
        ("qwen2", "model.ignore_merges", True, "model.ignore_merges"),
        ("qwen2", "model.type", "WordPiece", "model.type"),
        ("qwen2", "model.dropout", 0.1, "model.dropout"),
        ("qwen2", "model.end_of_word_suffix", "</w>", "model.end_of_word_suffix"),
        ("qwen2", "model.vocab.a\0b", 450, "NUL"),
        ("qwen2", "model.vocab.twin", 7, "with the id 7"),
        ("qwen2", "model.merges.0", ["no", "such"], "model.merges"),
        ("gemma3", "model.vocab.DD", 450, 'model.merges .* never makes "DD"'),
        ("gemma3", "model.byte_fallback", False, "model.byte_fallback"),
        ("qwen2", "added_tokens.4.rstrip", True, "rstrip"),
        ("qwen2", "added_tokens.4.single_word", True, "single_word"),
        ("llama-bpe", "post_processor.special_tokens.<start>.ids", [1, 3], "post_processor"),
        ("llama-bpe", "post_processor.special_tokens.<start>.ids", [600], "post_processor"),
    ],
)
def test_what_llama_cpp_would_split_otherwise_is_refused(kind, path, value, key, tmp_path):
    change(saved(tmp_path, kind) / "tokenizer.json", path, value)
    with pytest.raises(MappingError, match=key):
        described(tmp_path)


@pytest.mark.parametrize(
    ("kind", "path", "value", "notice"),
    [
        ("qwen2", "normalizer", {"type": "NFC"}, "NFC"),
        ("qwen2", "added_tokens.4.lstrip", True, "lstrip"),
        ("llama2", "added_tokens.4.normalized", True, "normalized"),
    ],
)
def test_a_difference_that_published_tokenizers_have_gets_a_notice(kind, path, value, notice, tmp_path):
    change(saved(tmp_path, kind) / "tokenizer.json", path, value)
    assert notice in described(tmp_path)["notices"]


@pytest.mark.parametrize(
    ("names", "fix"),
    [([], "Give --tokenizer"), (["tokenizer.model"], "save_pretrained"), (["vocab.json"], "only vocab.json")],
)
def test_without_tokenizer_json_the_fix_is_named(names, fix):
    with pytest.raises(UsageError, match=fix):
        metadata_of(dict.fromkeys(names, b"{}"), {}, ROWS)


def paths_in(content, prefix=""):
    """The dotted paths of a document's values, with only the first few of a long list or object."""
    if not isinstance(content, dict | list):
        return
    keys = list(content) if isinstance(content, dict) else range(len(content))
    for key in keys if len(keys) < 20 else keys[:2]:
        yield f"{prefix}{key}"
        yield from paths_in(content[key], f"{prefix}{key}.")


@pytest.mark.parametrize("kind", ["llama-bpe", "metaspace-first"])
def test_a_value_of_any_type_gives_a_result_or_a_message(kind, tmp_path):
    folder = saved(tmp_path, kind, extra_special_tokens=["<turn>"])
    change(folder / "tokenizer_config.json", "chat_template", [{"name": "default", "template": "text"}])
    s.write(folder / "generation_config.json", {"eos_token_id": [2, 3]})
    files, taken = s.contents(folder), []
    for name, data in files.items():
        for path in paths_in(json.loads(data)):
            for value in (None, -1, 10**30, "\ud800", [[]], {"type": {}}):
                content = json.loads(data)
                put(content, path, value)
                with suppress(MappingError):
                    taken.append(metadata_of(files | {name: json.dumps(content).encode()}, {}, ROWS).values)
    assert taken
    for values in taken:
        json.dumps(values, ensure_ascii=False).encode()
        assert all(0 <= value < ROWS for key, value in values.items() if key.endswith("_id"))


def test_a_file_that_is_cut_short_is_named(folder):
    data = (folder / "tokenizer.json").read_bytes()
    for size in (0, 100, len(data) - 100):
        with pytest.raises(MappingError, match=r"tokenizer\.json is damaged"):
            metadata_of({"tokenizer.json": data[:size]}, {}, ROWS)
