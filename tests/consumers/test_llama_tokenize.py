"""llama.cpp gives an exported tokenizer's ids as the tokenizers library does."""

import json
import re
import subprocess

import huggingface_hub
import pytest
import support as s
import tokenizers
from made_tokenizers import BYTE_LEVEL, ROWS, SENTENCEPIECE, TEXT, saved
from published import tiny_folder

PLAIN = TEXT + " ".join(reversed(TEXT.split(" "))) + TEXT[::-1]
WITH_ADDED_TOKENS = f"{PLAIN}<turn>Dear\n<think>it's<stop>"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_folder(tmp_path_factory.mktemp("model"), vocab_size=ROWS, bos_token_id=1, eos_token_id=[2, 3])


@pytest.fixture
def tokenize(llama_cpp_bin, tmp_path, out):
    def run(text):
        (file,) = out.glob("*.gguf")
        (tmp_path / "prompt").write_bytes(text.encode())
        command = [llama_cpp_bin / "llama-tokenize", "-m", file, "-f", tmp_path / "prompt", "--ids", "--no-escape"]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)

    return run


@pytest.mark.parametrize("kind", BYTE_LEVEL + SENTENCEPIECE)
def test_each_kind_gives_the_same_ids(kind, model, tokenize, tmp_path, out):
    folder = saved(tmp_path / "tokenizer", kind)
    s.succeed("export", model, out, "--format", "gguf", "--tokenizer", folder)
    # llama.cpp has only one way to prepend a space, which is `always`.
    text = PLAIN if kind == "metaspace-first" else WITH_ADDED_TOKENS
    want = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert json.loads(tokenize(text).stdout) == want


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_published_tokenizer_gives_the_same_ids(name, tokenize, tmp_path, out):
    model = tiny_folder(tmp_path / "model", vocab_size=50304)
    s.succeed("export", model, out, "--format", "gguf", "--tokenizer", name)
    reference = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    text = PLAIN + "<|endoftext|>" + (s.ROOT / "README.md").read_text()
    assert json.loads(tokenize(text).stdout) == reference.encode(text).ids


def test_llama_cpp_stops_at_each_end_in_the_config(model, tokenize, tmp_path, out):
    s.succeed("export", model, out, "--format", "gguf", "--tokenizer", saved(tmp_path / "tokenizer"))
    assert set(re.findall(r"EOG token += \d+ '(.*)'", tokenize("a").stderr)) == {"<stop>", "<turn>"}
