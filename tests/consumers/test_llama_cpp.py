"""llama.cpp computes from a GGUF export what transformers computes from the same model."""

import subprocess

import pytest
import support as s
import torch
from gguf_files import PROMPT, export, model_folder, tensors_in, with_tokenizer
from published import edit_config, edit_tensors

LINEAR = {"rope_type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FULL, SLIDING = "full_attention", "sliding_attention"
WITHOUT_ROPE = ["rope_parameters"]
# A model, then what is changed in its config.json, and the keys that are taken out.
CASES = {
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}, {}, []),
    "llama-tied": ("llama", {"tie_word_embeddings": True}, {"hidden_act": "swish"}, ["head_dim", "rms_norm_eps"]),
    "llama-tied-with-another-head": ("llama", {}, {"tie_word_embeddings": True}, []),
    "llama-3.1": ("llama", {}, {"rope_scaling": LLAMA3, "max_position_embeddings": 256}, WITHOUT_ROPE),
    "llama-linear": ("llama", {}, {"rope_scaling": {"type": "linear", "factor": 2}, "rope_theta": 500}, WITHOUT_ROPE),
    "llama-yarn": ("llama", {}, {"rope_parameters": YARN | {"rope_theta": 300.0, "beta_fast": 32}}, []),
    "mistral-wide-window": ("mistral", {}, {}, ["sliding_window"]),
    "mixtral": ("mixtral", {}, {}, [*WITHOUT_ROPE, "rms_norm_eps", "num_experts_per_tok"]),
    "qwen2-yarn": ("qwen2", {}, {"rope_scaling": YARN, "sliding_window": 4}, WITHOUT_ROPE),
    "qwen3": ("qwen3", {"head_dim": 16}, {"use_sliding_window": True, "sliding_window": 4}, ["layer_types"]),
    "qwen3-moe": ("qwen3_moe", {}, {}, ["head_dim"]),
    "gemma2-linear": ("gemma2", {}, {"rope_scaling": LINEAR, "rope_theta": 700}, [*WITHOUT_ROPE, "layer_types"]),
    "gemma2-yarn": ("gemma2", {"layer_types": [SLIDING, SLIDING, FULL] * 2}, {"rope_scaling": YARN}, WITHOUT_ROPE),
    "gemma2-low-cap": ("gemma2", {}, {"attn_logit_softcapping": 2.0}, []),
    "gemma2-27b": ("gemma2", {"num_hidden_layers": 46, "head_dim": 16}, {}, []),
    "gemma3-older-keys": (
        "gemma3_text",
        {"final_logit_softcapping": 3.0},
        {"rope_scaling": LINEAR, "rope_local_base_freq": 50, "sliding_window_pattern": 4},
        [*WITHOUT_ROPE, "layer_types", "_sliding_window_pattern"],
    ),
    "gemma3-yarn": (
        "gemma3_text",
        {"tie_word_embeddings": False, "layer_types": [SLIDING, FULL] * 3},
        {"rope_parameters": {FULL: YARN | {"rope_theta": 900.0}, SLIDING: {"rope_type": "default"}}},
        [],
    ),
}


@pytest.fixture
def error_of(llama_cpp_bin, tmp_path):
    def error(out, reference):
        results = tmp_path / "results/logits.gguf"
        results.parent.mkdir(exist_ok=True)
        exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", "256", "-t", "1"]
        command = [llama_cpp_bin / "llama-results", "-m", min(out.glob("*.gguf")), "-p", PROMPT, "-o", results, *exact]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        assert done.returncode == 0, done.stderr[-2000:]
        got = tensors_in(results.parent)
        with torch.no_grad():
            want = s.pretrained(reference)(torch.tensor([got["tokens"].data.tolist()])).logits
        return s.error(got["logits"].data.reshape(want.shape), want)

    return error


@pytest.mark.parametrize("case", CASES)
def test_a_config_in_any_spelling(case, error_of, tmp_path, out):
    model_type, built_with, changes, without = CASES[case]
    source = model_folder(tmp_path / "source", model_type, **built_with)
    edit_config(source, without, **changes)
    if "gemma" in case:
        # Without its MLPs, Gemma can be held as closely as the others.
        edit_tensors(source, {name: 0 * each for name, each in s.load(source).items() if "up_proj" in name})
    export(source, out)
    # 46 layers of random weights magnify float32's rounding.
    assert error_of(out, source) < (5e-3 if "27b" in case else 1e-4)


@pytest.mark.parametrize("name", ["maxtext-llama3.1-scanned", "maxtext-mixtral-scanned", "gemma3-nested"])
def test_a_training_checkpoint_in_several_files(name, error_of, tmp_path, out):
    source = s.GOLDENS / name / "checkpoint"
    flags = [f"--{option}={value}" for option, value in s.golden_options(name).items()]
    s.succeed("export", source, tmp_path / "whole", *flags)
    export(source, out, *flags, "--tokenizer", with_tokenizer(tmp_path / "tokenizer"), "--max-shard-size=20kB")
    assert len(list(out.glob("*.gguf"))) > 2
    # llama.cpp's GELU is a table of float16.
    assert error_of(out, tmp_path / "whole") < (5e-3 if "gemma" in name else 1e-4)


@pytest.mark.parametrize("flag", ["--dtype=bf16", "--dtype=fp16", "--quantize=q8_0"])
def test_fewer_bits(flag, error_of, tmp_path, out):
    source = model_folder(tmp_path / "source", attention_bias=True)
    export(source, out, flag)
    assert 1e-5 < error_of(out, source) < 0.1
