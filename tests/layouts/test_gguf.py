"""--format gguf, read back with the gguf package. tests/consumers holds it to what llama.cpp computes."""

import sys

import gguf
import numpy as np
import pytest
import support as s
import torch
from gguf_files import bytes_in, export, metadata_in, model_folder, tensors_in, with_images, with_tokenizer
from published import edit_config, edit_tensors

import converters
from converters.core.moves import Axis, Move
from converters.core.tensors import Tensor
from converters.errors import MappingError
from converters.layouts.gguf.rope import interleaved

YARN = {"rope_type": "yarn", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FULL, SLIDING = "full_attention", "sliding_attention"
ABSENT = object()


@pytest.fixture
def source(tmp_path):
    return model_folder(tmp_path / "source")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("tokenizer"))


def flags_of(golden, tokenizer):
    return [f"--{option}={value}" for option, value in (s.golden_options(golden) | {"tokenizer": tokenizer}).items()]


def test_llama_gets_its_names_its_metadata_and_its_pairs_of_rows(tmp_path, out):
    source = model_folder(tmp_path / "source", attention_bias=True)
    export(source, out)
    assert sorted(s.contents(out)) == ["conversion.json", "model.gguf"]
    got, want = tensors_in(out), s.load(source)
    assert len(got) == len(want)
    for ours, theirs in {"q.weight": "q_proj.weight", "k.weight": "k_proj.weight", "k.bias": "k_proj.bias"}.items():
        rows = want[f"model.layers.1.self_attn.{theirs}"].numpy()
        pairs = rows.reshape(-1, 2, 4, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
        assert np.array_equal(got[f"blk.1.attn_{ours}"].data, pairs)
    assert np.array_equal(got["blk.0.attn_v.weight"].data, want["model.layers.0.self_attn.v_proj.weight"])
    metadata = metadata_in(out)
    assert (metadata["llama.block_count"], metadata["llama.attention.head_count_kv"]) == (2, 2)
    assert (metadata["general.file_type"], len(metadata["tokenizer.ggml.tokens"])) == (0, 96)


def test_rows_that_end_within_a_head_are_refused():
    moves = (Move("a", (0,), (0,), (Axis(3, 0, 1, 0, 1),)), Move("b", (0,), (3,), (Axis(5, 0, 1, 0, 1),)))
    with pytest.raises(MappingError, match="within a head"):
        interleaved(Tensor("q", (8,), np.dtype(np.float32), moves), head_dim=8)


@pytest.mark.parametrize("golden", ["maxtext-llama3.1-scanned", "maxtext-qwen3-moe-scanned", "tunix-llama3"])
def test_a_training_checkpoint_gives_what_its_hugging_face_folder_gives(golden, tokenizer, tmp_path, out):
    checkpoint, flags = s.GOLDENS / golden / "checkpoint", flags_of(golden, tokenizer)
    s.succeed("export", checkpoint, tmp_path / "folder", *flags, "--dtype=fp32")
    export(tmp_path / "folder", tmp_path / "second", "--dtype=bf16")
    export(checkpoint, out, *flags, "--dtype=bf16")
    assert bytes_in(out) == bytes_in(tmp_path / "second")
    s.succeed("verify", out, "--source", checkpoint)


def test_norms_and_blocks_come_from_unrounded_values(tmp_path, out):
    source = model_folder(tmp_path / "source", "gemma2")
    result = export(source, out, "--dtype=bf16", "--quantize=q8_0")
    got, want = tensors_in(out), s.load(source)
    norm = want["model.layers.0.post_attention_layernorm.weight"].numpy() + np.float32(1)
    assert np.array_equal(got["blk.0.post_attention_norm.weight"].data, norm)
    blocks = gguf.quantize(want["model.embed_tokens.weight"].numpy(), gguf.GGMLQuantizationType.Q8_0)
    assert np.array_equal(got["token_embd.weight"].data, blocks)
    # Its rows have 48 values.
    assert got["blk.0.ffn_down.weight"].tensor_type.name == "BF16"
    assert "Kept as floats" in result.stderr
    assert "largest rounding error" in result.stderr
    assert (metadata_in(out)["general.file_type"], metadata_in(out)["general.quantization_version"]) == (7, 2)
    s.succeed("verify", out, "--source", source)


def test_a_model_with_no_whole_blocks_is_not_called_quantized(tmp_path, out):
    source = model_folder(tmp_path / "source", hidden_size=24, head_dim=6)
    assert "Nothing is quantized" in export(source, out, "--quantize=q8_0").stderr
    assert metadata_in(out)["general.file_type"] == 0


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
def test_fused_experts_give_the_same_tensors(model_type, tmp_path, out):
    source, fused = model_folder(tmp_path / "source", model_type), with_tokenizer(tmp_path / "fused")
    s.pretrained(source).save_pretrained(fused, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in s.load(fused)
    export(source, tmp_path / "separate", "--quantize=q8_0")
    export(fused, out, "--quantize=q8_0")
    assert bytes_in(out) == bytes_in(tmp_path / "separate")
    assert tensors_in(out)["blk.0.ffn_gate_inp.weight"].tensor_type.name == "F32"
    s.succeed("verify", out, "--source", fused)


@pytest.mark.parametrize("save_original_format", [True, False])
def test_the_text_model_of_gemma_3_is_written_alone(save_original_format, tmp_path, out):
    text = model_folder(tmp_path / "text", "gemma3_text")
    both = with_images(text, tmp_path / "both", save_original_format=save_original_format)
    export(text, tmp_path / "alone")
    assert "Only the text model" in export(both, out).stderr
    assert bytes_in(out) == bytes_in(tmp_path / "alone")
    assert metadata_in(out) == metadata_in(tmp_path / "alone")
    assert "not part of the text model" in s.read_json(out / "conversion.json")["left_out"].values()
    s.succeed("verify", out, "--source", both)


def test_each_tensor_keeps_its_dtype_unless_llama_cpp_needs_another(tmp_path, out):
    source = model_folder(tmp_path / "source", "mixtral")
    stored = {name: tensor.bfloat16() for name, tensor in s.load(source).items()}
    expert = "model.layers.0.block_sparse_moe.experts.1.w1.weight"
    stored[expert], stored["lm_head.weight"] = stored[expert].half(), stored["lm_head.weight"].double()
    edit_tensors(source, stored)
    export(source, out)
    types = {name.removesuffix(".weight"): kind for name, (kind, _) in bytes_in(out).items()}
    assert (types["token_embd"], types["blk.1.ffn_gate_exps"]) == ("BF16", "BF16")
    assert (types["output"], types["output_norm"], types["blk.0.ffn_gate_exps"]) == ("F32", "F32", "F32")


def test_a_tied_head_that_is_stored_is_written(source, out):
    edit_config(source, tie_word_embeddings=True)
    assert "ties lm_head.weight" in export(source, out / "both").stderr
    assert np.array_equal(tensors_in(out / "both")["output.weight"].data, s.load(source)["lm_head.weight"])
    export(source, out / "tied", "--ignore=lm_head.weight")
    assert "output.weight" not in tensors_in(out / "tied")


def test_gemma2_has_no_place_for_a_stored_head(tmp_path, out):
    source = model_folder(tmp_path / "source", "gemma2")
    edit_tensors(source, {"lm_head.weight": s.load(source)["model.embed_tokens.weight"]})
    s.fail(2, ["export", source, out, "--format=gguf"], "--ignore lm_head.weight")
    s.fail(2, ["export", source, out, "--tp=2", "--tp-layout=vllm"], "no place for lm_head.weight")
    export(source, out, "--ignore=lm_head.weight")


def test_a_merge_and_an_average_are_written(tokenizer, tmp_path):
    case = s.DATA / "fine-tunes/tunix-gemma2-lora-hf-base"
    merge = [case / "checkpoint", "--mapping=tunix-gemma2", "--lora=merge", "--lora-alpha=5", "--base", case / "base"]
    for step in (1, 2):
        s.save(tmp_path / f"run/{step}", {name: values * step for name, values in s.llama_arrays().items()})
    average = [tmp_path / "run", "--average=all", "--config", s.LLAMA_CONFIG]
    for name, (source, *flags) in {"merge": merge, "average": average}.items():
        folder = tmp_path / name
        s.succeed("export", source, folder / "floats", *flags, "--tokenizer", tokenizer, "--dtype=fp32")
        export(folder / "floats", folder / "want", "--dtype=fp16")
        export(source, folder / "out", *flags, "--tokenizer", tokenizer, "--dtype=fp16")
        assert bytes_in(folder / "out") == bytes_in(folder / "want")
        s.succeed("verify", folder / "out", "--source", source)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    """Makes each family's folder once, and gives it with its first config."""
    made = {}

    def folder(model_type):
        if model_type not in made:
            path = model_folder(tmp_path_factory.mktemp(model_type), model_type)
            made[model_type] = path, s.read_json(path / "config.json")
        path, config = made[model_type]
        s.write(path / "config.json", config)
        return path

    return folder


@pytest.mark.parametrize(
    ("model_type", "changes", "named"),
    [
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"rms_norm_eps": "small"}, "rms_norm_eps"),
        ("llama", {"max_position_embeddings": 2**40}, "max_position_embeddings"),
        ("llama", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("llama", {"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ("llama", {"model_type": "olmo3"}, "model_type.*olmo3"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "rope_type.*dynamic"),
        ("llama", {"rope_parameters": ABSENT, "rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type.*dynamic"),
        ("llama", {"rope_parameters": ABSENT, "rope_scaling": "linear"}, "rope_scaling"),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, "factor"),
        ("llama", {"rope_theta": 5}, "rope_theta and rope_parameters disagree"),
        ("llama", {"rope_parameters": YARN | {"beta_fast": 16}}, "beta_fast"),
        ("llama", {"rope_parameters": YARN | {"beta_slow": 2}}, "beta_slow"),
        ("llama", {"rope_parameters": YARN | {"truncate": False}}, "truncate"),
        ("llama", {"rope_parameters": YARN | {"truncate": None}}, "truncate is null"),
        ("llama", {"rope_parameters": YARN | {"mscale": 1, "mscale_all_dim": 1}}, "mscale"),
        ("llama", {"rope_parameters": YARN | {"attention_factor": 1}}, "attention_factor"),
        ("mistral", {"sliding_window": 8}, "sliding_window.*--set max_position_embeddings=8"),
        ("mistral", {"sliding_window": ABSENT, "max_position_embeddings": 5000}, "sliding_window is 4096, as trans"),
        ("mixtral", {"num_experts_per_tok": 4}, "num_experts_per_tok"),
        ("qwen2", {"rope_parameters": LLAMA3}, "rope_type.*llama3"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "layer_types": [FULL, SLIDING]}, "sliding_window"),
        (
            "qwen2",
            {"use_sliding_window": True, "sliding_window": 8, "layer_types": ABSENT, "max_window_layers": 0},
            "sliding_window",
        ),
        ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 8}, "sliding_window"),
        ("qwen3_moe", {"norm_topk_prob": ABSENT}, "norm_topk_prob is false"),
        ("qwen3_moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3_moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("gemma2", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma2", {"query_pre_attn_scalar": ABSENT}, "query_pre_attn_scalar is 256"),
        ("gemma2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ("gemma2", {"final_logit_softcapping": None}, "final_logit_softcapping"),
        ("gemma2", {"layer_types": [FULL, SLIDING] * 3}, "layer_types"),
        ("gemma3_text", {"layer_types": [SLIDING] * 6}, "layer_types"),
        ("gemma3_text", {"layer_types": [FULL] * 6}, "layer_types"),
        ("gemma3_text", {"layer_types": ABSENT, "sliding_window_pattern": 3}, "sliding_window_pattern.*disagree"),
        (
            "gemma3_text",
            {"layer_types": ABSENT, "_sliding_window_pattern": ABSENT, "sliding_window_pattern": 7},
            "sliding_window_pattern does not",
        ),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"rope_parameters": {FULL: YARN, SLIDING: YARN}}, "rope_parameters.*sliding_attention"),
    ],
)
def test_a_config_that_llama_cpp_would_run_wrongly_is_refused(model_type, changes, named, folder_of, out):
    source = folder_of(model_type)
    absent = [key for key, value in changes.items() if value is ABSENT]
    edit_config(source, absent, **changes)
    s.fail(2, ["export", source, out, "--format=gguf"], named)
    assert not out.exists()


@pytest.mark.parametrize(
    ("model_type", "changes", "named"),
    [
        ("qwen2", {"head_dim": 16}, "head_dim"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("gemma2", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("gemma2", {"num_hidden_layers": 46, "head_dim": 16, "query_pre_attn_scalar": 16}, "query_pre_attn_scalar"),
    ],
)
def test_a_model_that_llama_cpp_has_no_form_for_is_refused(model_type, changes, named, tmp_path, out):
    s.fail(2, ["export", model_folder(tmp_path / "source", model_type, **changes), out, "--format=gguf"], named)


def test_tensors_are_held_to_the_config_under_any_mapping(source, out):
    edit_tensors(source, {"extra": torch.ones(2), "model.norm.weight": torch.ones(3)}, without=["lm_head.weight"])
    problems = ["extra has no place", r"model.norm.weight is \[3\]", "lm_head.weight is missing"]
    s.fail(2, ["export", source, out, "--format=gguf", "--mapping=hugging-face"], *problems)


@pytest.mark.parametrize("flag", ["--tp=2", "--lora=adapter"])
def test_ranks_and_adapters_are_refused_before_the_source_is_read(flag, tmp_path, out):
    s.fail(2, ["export", tmp_path / "absent", out, "--format=gguf", flag], flag.partition("=")[0])


def test_the_extra_is_named_where_it_is_missing(source, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    s.fail(2, ["export", source, out, "--format=gguf"], r"\[gguf\] extra")


def test_a_large_model_is_split_as_llama_cpp_splits_one(source, tmp_path, out):
    export(source, tmp_path / "one")
    assert "Give llama.cpp model-00001-of-00005.gguf" in export(source, out, "--max-shard-size=24kB").stderr
    assert bytes_in(out) == bytes_in(tmp_path / "one")
    for number, file in enumerate(sorted(out.glob("*.gguf"))):
        fields = gguf.GGUFReader(file).fields
        assert [fields[f"split.{key}"].contents() for key in ("no", "count", "tensors.count")] == [number, 5, 21]
        assert ("tokenizer.ggml.tokens" in fields) == (number == 0)
    s.succeed("verify", out, "--source", source)
    export(source, out, "--overwrite")
    assert s.contents(out) == s.contents(tmp_path / "one")


def test_verify_finds_a_changed_header_and_a_stray_file_and_runs_no_logits(source, out):
    export(source, out)
    s.fail(2, ["verify", out, "--logits", out / "absent.npz"], "safetensors export")
    file = out / "model.gguf"
    file.write_bytes(file.read_bytes().replace(b"</s>", b"</x>"))
    s.write(out / "older.gguf", "")
    s.fail(1, ["verify", out], "outside its tensors", "older.gguf is not part")


def test_another_tokenizer_or_config_outdates_an_export(source, out):
    command = ["export", source, out, "--format=gguf", "--skip-existing"]
    s.succeed(*command)
    assert converters.convert(source, out, format="gguf", skip_existing=True).skipped
    s.fail(4, [*command, "--set=rms_norm_eps=0.01"], "--overwrite")
    s.write(source / "chat_template.jinja", "{{ messages }}")
    s.fail(4, command, "--overwrite")
    s.succeed(*command, "--overwrite")
    assert metadata_in(out)["tokenizer.chat_template"] == "{{ messages }}"


def test_a_batch_writes_each_step_once(tokenizer, out):
    command = ["batch", s.LLAMA_RUN, out / "{step}", "--config", s.LLAMA_CONFIG, "--tokenizer", tokenizer]
    assert "converted" in s.succeed(*command, "--format=gguf").stdout
    assert "1000: skipped" in "".join(s.succeed(*command, "--format=gguf")[1:])
    assert (out / "1000/model.gguf").is_file()


def test_a_dry_run_shows_the_tensors_and_the_metadata(source, out):
    shown = export(source, out, "--quantize=q8_0", "--dry-run").stdout
    assert "llama.context_length = 512" in shown
    assert ["token_embd.weight", "[96,", "32]", "q8_0"] in [line.split() for line in shown.splitlines()]
    assert not out.exists()
