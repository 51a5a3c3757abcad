"""--tokenizer: whose files an export gets."""

import shutil

import pytest
import support as s
from made_tokenizers import saved
from published import tiny_folder

LLAMA = ["--config", s.LLAMA_CONFIG]


@pytest.fixture
def tokenizer(tmp_path):
    return saved(tmp_path / "tokenizer")


def with_another_tokenizer(folder):
    for name in ("tokenizer.model", "special_tokens_map.json", "tokenizer_config.json", "chat_template.jinja"):
        s.write(folder / name, {})
    s.write(folder / "generation_config.json", {"top_k": 7})
    return folder


@pytest.mark.parametrize("path", [".", "tokenizer.json"])
def test_a_tokenizer_needs_no_config_beside_it(path, tokenizer, out):
    s.write(tokenizer / "generation_config.json", {"top_k": 3})
    result = s.succeed("export", s.LLAMA_RUN, out, *LLAMA, "--tokenizer", tokenizer / path)
    assert s.contents(tokenizer).items() <= s.contents(out).items()
    assert "The tokenizer has 421 tokens" in result.stderr
    s.succeed("verify", out, "--source", s.LLAMA_RUN)


def test_a_file_of_another_name_is_taken_alone(tokenizer, out):
    file = (tokenizer / "tokenizer.json").rename(tokenizer / "trained.json")
    s.succeed("export", s.LLAMA_RUN, out, *LLAMA, "--tokenizer", file)
    assert (out / "tokenizer.json").read_bytes() == file.read_bytes()
    assert not (out / "tokenizer_config.json").exists()


@pytest.mark.parametrize("rival", ["source", "config"])
def test_it_replaces_another_tokenizer_whole_but_not_the_generation_config(rival, tokenizer, tmp_path, out):
    if rival == "source":
        arguments = [with_another_tokenizer(tiny_folder(tmp_path / "model")), out]
    else:
        shutil.copy(s.LLAMA_CONFIG, with_another_tokenizer(tmp_path / "config"))
        arguments = [s.LLAMA_RUN, out, "--config", tmp_path / "config"]
    want = s.contents(tokenizer)
    s.write(tokenizer / "generation_config.json", {"top_k": 3})
    s.succeed("export", *arguments, "--tokenizer", tokenizer)
    got = s.contents(out)
    assert want.items() <= got.items()
    assert got.keys() - want.keys() == {"config.json", "conversion.json", "generation_config.json", "model.safetensors"}
    assert s.read_json(out / "generation_config.json") == {"top_k": 7}


def test_a_step_is_skipped_only_with_the_same_files(tokenizer, tmp_path, out):
    command = ["batch", s.LLAMA_RUN, out / "{step}", *LLAMA, "--steps", "last:1", "--tokenizer"]
    s.succeed(*command, tokenizer)
    before = s.contents(out)
    s.succeed(*command, shutil.copytree(tokenizer, tmp_path / "copy"))
    s.write(tokenizer / "chat_template.jinja", "new")
    assert "--overwrite" in s.run(*command, tokenizer).stderr
    assert s.contents(out) == before
    s.succeed(*command, tokenizer, "--overwrite")
    assert [file.read_text() for file in out.glob("*/chat_template.jinja")] == ["new"]


def test_what_is_no_tokenizer_is_refused(tmp_path, out):
    command = ["export", s.LLAMA_RUN, out, *LLAMA, "--tokenizer"]
    s.fail(2, [*command, tmp_path / "absent"], "Found no tokenizer")
    s.fail(2, [*command, ""], "--tokenizer is empty")
    s.fail(2, [*command, s.LLAMA], "holds no tokenizer's files")
    s.fail(2, [*command, s.LLAMA_CONFIG], "is no tokenizer.json")
    assert not out.exists()
