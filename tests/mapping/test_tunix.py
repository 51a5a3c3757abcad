"""What Tunix's families add to the checks that every golden gets in test_families.py."""

import shutil

import numpy as np
import pytest
import support as s

import converters

FAMILIES = ["tunix-llama3", "tunix-qwen2", "tunix-qwen3", "tunix-gemma2", "tunix-gemma3"]
PUBLISHED_ROPE = {
    "rope_theta": 500000.0,
    "rope_scaling": s.read_json(s.GOLDENS / "maxtext-llama3.1-scanned/config.json")["rope_scaling"],
}


def config_of(family):
    return s.read_json(s.GOLDENS / family / "config.json")


def stored(family):
    return s.restore(next((s.GOLDENS / family).rglob("model_params")))


def export(family, out, changes, source=None, **options):
    options = {"mapping": family, "config": config_of(family) | changes} | options
    return converters.convert(source or s.GOLDENS / family / "checkpoint", out, **options)


def logit_error(family, out):
    return s.logit_error(out, s.GOLDENS / family / "golden.npz")


def test_the_published_rope_of_llama_is_refused_until_it_is_corrected(out):
    with pytest.raises(converters.MappingError, match=r"(?s)--set rope_theta=1000000.*--set rope_scaling=null"):
        export("tunix-llama3", out, PUBLISHED_ROPE)
    report = export("tunix-llama3", out, PUBLISHED_ROPE, set={"rope_theta": 1000000, "rope_scaling": None})
    assert logit_error("tunix-llama3", out) < 2e-5
    assert "whatever its settings say" in " ".join(report.notices)


def test_an_extension_can_keep_the_published_rope_which_is_not_what_was_trained(tmp_path, out):
    lifted = "version: 1\nextends: tunix-llama3\nconfig: {only: {rope_theta: null, rope_scaling: null}}"
    report = export("tunix-llama3", out, PUBLISHED_ROPE, mapping=s.write(tmp_path / "lifted.yaml", lifted))
    assert "rope_theta is 500000.0 (usually 1000000.0)" in " ".join(report.notices)
    assert logit_error("tunix-llama3", out) > 1e-4


@pytest.mark.parametrize(
    ("family", "changes", "fix"),
    [
        ("tunix-gemma2", {"query_pre_attn_scalar": 4}, "--set query_pre_attn_scalar=6"),  # hidden_size / heads
        ("tunix-gemma2", {"rope_theta": 1000000.0}, "--set rope_theta=10000"),
        ("tunix-gemma3", {"sliding_window_pattern": 2}, "--set sliding_window_pattern=6"),
        ("tunix-qwen2", {"use_sliding_window": True}, "--set use_sliding_window=false"),
        ("tunix-qwen3", {"hidden_act": "gelu"}, "--set hidden_act=silu"),
    ],
)
def test_a_setting_that_tunix_cannot_have_is_refused(family, changes, fix, out):
    with pytest.raises(converters.MappingError, match=f"training code cannot have. Give {fix}"):
        export(family, out, changes)


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("tunix-llama3", ["rms_norm_eps"]),
        ("tunix-qwen2", ["rope_theta", "max_position_embeddings"]),
        ("tunix-qwen3", ["rope_theta", "max_position_embeddings"]),
        ("tunix-gemma2", ["query_pre_attn_scalar", "sliding_window"]),
        ("tunix-gemma3", ["query_pre_attn_scalar", "sliding_window", "rope_scaling", "max_position_embeddings"]),
    ],
)
def test_shapes_and_the_preset_give_the_rest_of_the_config(family, keys, out):
    export(family, out, {}, config=None, set={key: config_of(family)[key] for key in keys})
    assert logit_error(family, out) < 2e-5


def test_the_padding_of_deepminds_vocabulary_is_trimmed(tmp_path, out):
    arrays = stored("tunix-gemma2")
    embedding = "embedder.input_embedding.value"
    arrays[embedding] = np.pad(arrays[embedding], [(0, 24), (0, 0)], constant_values=9)
    report = export("tunix-gemma2", out, {}, s.save(tmp_path / "ckpt", arrays))
    assert "stored 64 is trimmed" in " ".join(report.notices)
    assert logit_error("tunix-gemma2", out) < 2e-5


def test_the_actor_is_exported_and_not_the_critic(tmp_path, out):
    run = shutil.copytree(s.GOLDENS / "tunix-qwen3/checkpoint", tmp_path / "run")
    shutil.copytree(s.GOLDENS / "tunix-llama3/checkpoint/30", run / "critic/40")
    report = export("tunix-qwen3", out, {}, run)
    assert "Took the steps in actor" in " ".join(report.notices)
    assert logit_error("tunix-qwen3", out) < 2e-5


def test_each_vllm_rank_gets_its_own_heads_of_qwen2s_biases(out):
    export("tunix-qwen2", out, {}, tp=2, tp_layout="vllm")
    arrays = stored("tunix-qwen2")
    second_halves = [np.split(arrays[f"layers.1.attn.{part}_bias.value"], 2)[1] for part in "qkv"]
    fused = s.load(out, "model-rank-1-*")["model.layers.1.self_attn.qkv_proj.bias"]
    np.testing.assert_array_equal(fused, np.concatenate(second_halves))


@pytest.mark.parametrize("family", FAMILIES)
def test_hf2orbax_gives_back_the_tree_that_tunix_saved(family, out):
    export(family, out / "hf", {})
    s.succeed("hf2orbax", out / "hf", out / "back", "--mapping", family)
    s.assert_same(s.restore(out / "back/0/model_params"), stored(family))


@pytest.mark.parametrize("has_sizes", [True, False])
@pytest.mark.parametrize("case", ["fine-tunes/tunix-gemma2-lora-square-qkv", "goldens/tunix-gemma2"])
def test_hf2orbax_fuses_gemmas_attention_as_tunix_does_for_its_kv_heads(case, has_sizes, out):
    folder, family = s.DATA / case, "tunix-gemma2"
    config = s.read_json(folder / "config.json")
    factors = ["*lora*"] if "lora" in case else []
    converters.convert(folder / "checkpoint", out / "hf", mapping=family, config=config, ignore=factors)
    if not has_sizes:
        del config["num_key_value_heads"]
        s.write(out / "hf/config.json", config)
    converters.hf2orbax(out / "hf", out / "back", mapping=family)
    saved = s.restore(next(folder.rglob("model_params")))
    weights = {name: values for name, values in saved.items() if "lora" not in name}
    s.assert_same(s.restore(out / "back/0/model_params"), weights)
