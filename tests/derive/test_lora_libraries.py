"""LoRA checkpoints from the real libraries give the outputs that those computed, merged and as PEFT adapters."""

import contextlib
import shutil

import numpy as np
import peft
import pytest
import torch
from support import DATA, assert_same, error, fail, load, logit_error, pretrained, read_json, succeed

CASES = DATA / "fine-tunes"
FAMILIES = sorted(file.parent.name for file in CASES.glob("*/case.json") if read_json(file)["lora"])
ADAPTERS = [name for name in FAMILIES if read_json(CASES / name / "case.json")["peft"]]
PLAIN = sorted(file.parent.name for file in CASES.glob("plain/*/case.json"))


def export(folder, out, *more, source="checkpoint", with_flags=True):
    case = read_json(folder / "case.json")
    config = ["--config", "config.json"] if (folder / "config.json").exists() else []
    if (folder / "run.yml").exists():
        config = ["--train-config", "run.yml"]
    flags = case["flags"] if with_flags else []
    with contextlib.chdir(folder):
        succeed(case["command"], source, out, "--mapping", case["mapping"], "--dtype", "fp32", *config, *flags, *more)
    return out


def scale_flags(folder):
    flags = read_json(folder / "case.json")["flags"]
    return [word for pair in zip(flags[::2], flags[1::2], strict=True) if pair[0] != "--base" for word in pair]


def untuned(folder, out):
    """The base as a Hugging Face folder."""
    if (folder / "base/config.json").exists():
        return folder / "base"
    if (folder / "base").exists():
        return export(folder, out, source="base", with_flags=False)
    return export(folder, out, "--ignore", "*lora*", with_flags=False)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_merged_model_computes_what_was_trained(name, tmp_path):
    folder = CASES / name
    out = export(folder, tmp_path / "out", "--lora", "merge")
    assert logit_error(out, folder / "golden.npz") < 5e-5
    base = ["--base", folder / "base"] if (folder / "base").exists() else []
    succeed("verify", out, "--source", folder / "checkpoint", *base)


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_on_its_base_computes_what_was_trained(name, tmp_path):
    folder = CASES / name
    out = export(folder, tmp_path / "adapter", "--lora", "adapter", *scale_flags(folder), with_flags=False)
    base = untuned(folder, tmp_path / "base")
    assert logit_error(base, folder / "golden.npz") > 0.01
    model = peft.PeftModel.from_pretrained(pretrained(base), out).eval()
    assert sorted(load(out)) == sorted(peft.get_peft_model_state_dict(model, save_embedding_layers=False))
    golden = np.load(folder / "golden.npz")
    with torch.no_grad():
        assert error(model(torch.tensor(golden["input_ids"])).logits, golden["logits"]) < 5e-5
    succeed("verify", out, "--source", folder / "checkpoint")


@pytest.mark.parametrize("name", [name for name in FAMILIES if (CASES / name / "base").exists()])
def test_a_base_may_be_exported_first(name, tmp_path):
    folder = CASES / name
    base = untuned(folder, tmp_path / "base")
    flags = ["--lora", "merge", "--base", base, *scale_flags(folder)]
    assert logit_error(export(folder, tmp_path / "out", *flags, with_flags=False), folder / "golden.npz") < 5e-5


@pytest.mark.parametrize("name", PLAIN)
def test_a_model_of_ones_own_gets_the_weights_that_its_library_merges(name, tmp_path):
    folder = CASES / "plain" / name
    # Nothing stored shows the input axis of NNX's square einsum, so that one is refused.
    ignored = ["--ignore", "einsum.*"] if "nnx" in name else []
    got = load(export(folder, tmp_path / "out", "--lora", "merge", *ignored))
    want = load(export(folder, tmp_path / "want", *ignored, source="merged", with_flags=False))
    assert got.keys() == want.keys()
    for tensor in want:
        np.testing.assert_allclose(got[tensor], want[tensor], rtol=1e-5, atol=1e-6, err_msg=tensor)


def test_a_hugging_face_base_gives_the_config_the_tokenizer_and_the_mapping(tmp_path):
    folder = CASES / "tunix-qwen2-lora-hf-base"
    base = shutil.copytree(folder / "base", tmp_path / "base")
    (base / "tokenizer_config.json").write_text("{}")
    succeed("export", folder / "checkpoint", tmp_path / "out", "--lora", "merge", "--lora-alpha", 5, "--base", base)
    assert (tmp_path / "out/tokenizer_config.json").exists()
    assert logit_error(tmp_path / "out", folder / "golden.npz") < 5e-5


@pytest.mark.parametrize("layout", ["dcp", "vllm"])
@pytest.mark.parametrize("name", ["tunix-qwen2-lora-hf-base", "nnx-llama-wrapped-scanned-alone"])
def test_a_split_merge_is_the_split_of_the_merged_model(name, layout, tmp_path):
    split = ["--tp", 2, "--tp-layout", layout]
    whole = export(CASES / name, tmp_path / "whole", "--lora", "merge")
    succeed("export", whole, tmp_path / "want", *split)
    export(CASES / name, tmp_path / "got", "--lora", "merge", *split)
    files = [file.name for file in (tmp_path / "want").glob("*.safetensors")]
    assert len(files) == 2
    for file in files:
        assert_same(load(tmp_path / "got", file), load(tmp_path / "want", file))


def test_verify_computes_the_logits_of_an_adapter_on_its_base(tmp_path):
    folder = CASES / "tunix-qwen2-lora-hf-base"
    logits, base = ["--logits", folder / "golden.npz"], ["--base", folder / "base"]
    right = export(folder, tmp_path / "right", "--lora=adapter", "--lora-alpha=5", with_flags=False)
    wrong = export(folder, tmp_path / "wrong", "--lora=adapter", "--lora-alpha=4", with_flags=False)
    assert "logits agree" in succeed("verify", right, *logits, *base, "--source", folder / "checkpoint").stdout
    fail(1, ["verify", wrong, *logits, *base], "logits differ.*alpha")
    fail(2, ["verify", right, *logits], "Give that as --base")
    merged = export(folder, tmp_path / "merged", "--lora=merge")
    fail(2, ["verify", merged, *logits, *base], "--base needs --source")


def test_inspect_points_to_lora_and_names_the_family_of_the_other_weights():
    alone = succeed("inspect", CASES / "tunix-qwen2-lora-hf-base/checkpoint").stdout
    assert "--lora merge" in alone
    assert "mapping draft" not in alone
    assert "Mappings that fit: gemma2" in succeed("inspect", CASES / "gemma2-lora-in-tree/checkpoint").stdout


def test_peft_loads_an_adapter_in_the_pytorch_format(tmp_path):
    folder = CASES / "gemma2-lora-in-tree"
    out = export(folder, tmp_path / "adapter", "--lora", "adapter", "--format", "pytorch")
    model = peft.PeftModel.from_pretrained(pretrained(untuned(folder, tmp_path / "base")), out).eval()
    golden = np.load(folder / "golden.npz")
    with torch.no_grad():
        assert error(model(torch.tensor(golden["input_ids"])).logits, golden["logits"]) < 5e-5


@pytest.mark.parametrize("name", ["tunix-qwen3-lora-mixed-ranks", "gemma2-lora-in-tree"])
def test_an_adapter_needs_no_config_where_shapes_show_the_sizes(name, tmp_path):
    folder = CASES / name
    flags = ["--lora", "adapter", *scale_flags(folder)]
    want = export(folder, tmp_path / "want", *flags, with_flags=False)
    mapping = read_json(folder / "case.json")["mapping"]
    succeed("export", folder / "checkpoint", tmp_path / "got", "--mapping", mapping, "--dtype", "fp32", *flags)
    assert_same(load(tmp_path / "got"), load(want))
