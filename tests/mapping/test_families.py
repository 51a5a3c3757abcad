"""Each family computes the logits of its own training code, in every form in which that code saves it."""

import re
import shutil

import numpy as np
import pytest
import support as s
import torch

import converters

NAMES = sorted(folder.name for folder in s.GOLDENS.iterdir())


def assert_golden(name, out, source=None, **options):
    folder = s.GOLDENS / name
    case = s.read_json(folder / "case.json")
    report = converters.convert(source or folder / "checkpoint", out, **s.golden_options(name) | options)
    assert s.logit_error(out, folder / "golden.npz", case["output"]) < 2e-5
    return report


@pytest.mark.parametrize("name", NAMES)
def test_golden_logits(name, out):
    assert_golden(name, out)


@pytest.mark.parametrize("name", NAMES)
def test_detection_takes_a_family_only_if_it_alone_fits(name, out):
    folder = s.GOLDENS / name
    if re.match("maxtext-(llama|mistral)", name):
        arguments = ["orbax2hf", folder / "checkpoint", out, "--config", folder / "config.json"]
        s.fail(2, arguments, "maxtext-llama: .*llama2", r"maxtext-llama3\.1: ", "maxtext-mistral: ")
    else:
        plan = converters.plan(folder / "checkpoint", config=folder / "config.json")
        assert plan.mapping == s.read_json(folder / "case.json")["mapping"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("maxtext-llama3.1-scanned", []),
        ("maxtext-mistral-scanned", ["max_position_embeddings"]),
        ("maxtext-mixtral-scanned", ["max_position_embeddings"]),
        ("maxtext-qwen3-moe-scanned", ["max_position_embeddings", "rope_theta", "num_experts_per_tok"]),
        ("maxtext-gemma2-scanned", ["sliding_window"]),
        ("gemma2-flat", ["sliding_window", "query_pre_attn_scalar"]),
        ("gemma3-nested", ["sliding_window", "query_pre_attn_scalar", "rope_scaling", "max_position_embeddings"]),
        ("t5x-1.0", []),
        ("t5x-1.1", []),
        ("tf-gpt2", []),
    ],
)
def test_shapes_and_the_named_preset_give_a_complete_config(name, keys, out):
    config = s.read_json(s.GOLDENS / name / "config.json")
    report = assert_golden(name, out, config=None, set={key: config[key] for key in keys})
    assert any("Taken from the mapping" in notice for notice in report.notices)


def test_a_preset_is_not_used_unless_the_mapping_is_named(out):
    s.fail(2, ["orbax2hf", s.GOLDENS / "maxtext-mixtral-scanned/checkpoint", out], "rope_theta is missing", "--mapping")


def test_a_config_of_the_other_llama_is_refused(out):
    folder = s.GOLDENS / "maxtext-llama3.1-scanned"
    arguments = ["orbax2hf", folder / "checkpoint", out, "--mapping=maxtext-llama", "--config", folder / "config.json"]
    s.fail(2, arguments, r"maxtext-llama3\.1")


def wrapped(prefix, suffix=""):
    return lambda arrays: {prefix + name + suffix: values for name, values in arrays.items()}


def unscanned(arrays, level="layers_"):
    stacked = {name: values for name, values in arrays.items() if name.startswith("decoder.layers.")}
    layers = {n.replace("layers.", f"{level}{i}."): v[:, i] for n, v in stacked.items() for i in range(v.shape[1])}
    return {name: values for name, values in arrays.items() if name not in stacked} | layers


def nnx_with_streams(arrays):
    streams = {
        "decoder.layers.0.dropout.rngs.params.count": np.uint32(1),
        "decoder.layers.1.moe_lb_loss": np.float32(0),
    }
    return wrapped("base.", ".value")(unscanned(arrays, "layers.") | streams)


def layers_first(arrays):
    return {name: values.swapaxes(0, 1) if ".layers." in name else values for name, values in arrays.items()}


def fused(parts, whole, join):
    def fuse(arrays):
        for first in [name for name in arrays if parts[0] in name]:
            arrays[first.replace(parts[0], whole)] = join([arrays.pop(first.replace(parts[0], part)) for part in parts])
        return arrays

    return fuse


QKV = [".query.kernel", ".key.kernel", ".value.kernel"]
fused_qkv = fused(QKV, ".qkv_proj.kernel", lambda parts: np.concatenate(parts, -2))
fused_mlp = fused([".wi_0.kernel", ".wi_1.kernel"], ".wi.kernel", lambda parts: np.stack(parts, -2))
fused_experts = fused([".wi_0", ".wi_1"], ".wi", lambda parts: np.concatenate(parts, -1))


def plain_stack(arrays):
    first = [name for name in arrays if ".layers_0." in name]
    stacks = {
        name.replace("layers_0", "layers"): np.stack(
            [arrays[name.replace("layers_0", f"layers_{i}")] for i in range(13)], 1
        )
        for name in first
    }
    return {name: values for name, values in arrays.items() if ".layers_" not in name} | stacks


@pytest.mark.parametrize(
    ("name", "rearrange"),
    [
        ("maxtext-llama-scanned", wrapped("params.")),
        ("maxtext-llama-scanned", wrapped("", ".value")),
        ("maxtext-llama-scanned", layers_first),
        ("maxtext-llama3.1-scanned", fused_qkv),
        ("maxtext-llama3.1-unscanned", lambda arrays: fused_mlp(fused_qkv(arrays))),
        ("maxtext-mistral-scanned", fused_mlp),
        ("maxtext-mixtral-scanned", nnx_with_streams),
        ("maxtext-mixtral-scanned", fused_experts),
        ("maxtext-qwen3-moe-scanned", unscanned),
        ("maxtext-qwen3-moe-scanned", layers_first),
        ("maxtext-qwen3-scanned-tied", nnx_with_streams),
        ("maxtext-gemma2-scanned", unscanned),
        ("maxtext-gemma2-scanned", lambda arrays: fused_mlp(fused_qkv(arrays))),
        ("maxtext-gemma3-scanned", layers_first),
        ("maxtext-gemma3-unscanned", plain_stack),
    ],
)
def test_other_forms_of_maxtext(name, rearrange, tmp_path, out):
    assert_golden(name, out, s.save(tmp_path / "ckpt", rearrange(s.golden_weights(name))))


def test_qkv_that_was_fused_on_each_device(tmp_path, out):
    def per_device(parts):
        halves = [np.split(part, 2, -2) for part in parts]
        joined = np.concatenate([half[device] for device in (0, 1) for half in halves], -2)
        return s.shard(joined, None, None, "tensor", tensor=2)

    name = "maxtext-llama3.1-scanned"
    source = s.save(tmp_path / "ckpt", fused(QKV, ".qkv_proj.kernel", per_device)(s.golden_weights(name)))
    with pytest.raises(converters.MappingError, match=r"fused_qkv_shards is missing.*2 shards"):
        assert_golden(name, out, source)
    assert_golden(name, out, source, set={"fused_qkv_shards": 2})


def test_the_older_fused_qkv_with_as_many_kv_heads_as_heads(tmp_path, out):
    def stack(parts):
        return np.stack([np.repeat(part, 6 // part.shape[2], 2) for part in parts], 2)

    name = "maxtext-llama-scanned"
    source = s.save(tmp_path / "ckpt", fused(QKV, ".qkv_proj.kernel", stack)(s.golden_weights(name)))
    assert_golden(name, out, source, set={"num_key_value_heads": 6})


def test_a_tied_llama_must_say_whether_its_logits_were_scaled(tmp_path, out):
    arrays = s.golden_weights("maxtext-llama-scanned")
    del arrays["decoder.logits_dense.kernel"]
    options = {"mapping": "maxtext-llama", "config": {"rope_theta": 1e4, "max_position_embeddings": 64}}
    with pytest.raises(converters.MappingError, match="normalize_embedding_logits is missing"):
        converters.plan(s.save(tmp_path / "ckpt", arrays), **options)
    got = s.exported(tmp_path / "ckpt", out, set={"normalize_embedding_logits": True}, **options)
    np.testing.assert_array_equal(got["model.norm.weight"], arrays["decoder.decoder_norm.scale"] / 6)


def test_a_padded_vocabulary_is_trimmed(tmp_path, out):
    name = "maxtext-llama-scanned"
    arrays = s.golden_weights(name)
    arrays["token_embedder.embedding"] = np.pad(
        arrays["token_embedder.embedding"], [(0, 48), (0, 0)], constant_values=9
    )
    arrays["decoder.logits_dense.kernel"] = np.pad(arrays["decoder.logits_dense.kernel"], [(0, 0), (0, 48)])
    assert "stored 128 is trimmed" in " ".join(assert_golden(name, out, s.save(tmp_path / "ckpt", arrays)).notices)


@pytest.mark.parametrize(
    ("leaf", "what"),
    [
        ("decoder.layers_0.mlp.wo.kernel_lora_a", "LoRA"),
        ("decoder.layers_0.mlp.wo.AqtDotGeneral_0.qrhs.frozen.scale", "quantization"),
    ],
)
def test_foreign_leaves_stop_the_export_until_ignored(leaf, what, tmp_path, out):
    name = "maxtext-gemma3-unscanned"
    source = s.save(tmp_path / "ckpt", wrapped("params.params.")(s.golden_weights(name) | {leaf: s.normal(3, 2)}))
    with pytest.raises(converters.MappingError, match=what) as stop:
        assert_golden(name, out, source, mapping=None)
    report = assert_golden(name, out, source, ignore=re.findall("--ignore '(.*?)'", str(stop.value)))
    assert report.left_out == {f"params.params.{leaf}": "--ignore"}


@pytest.mark.parametrize(
    ("leaf", "what"),
    [
        ("decoder.layers.self_attention.query.kernel_lora_a", "LoRA"),
        ("decoder.pipeline_module.layers.self_attention.query.kernel", "pipeline stages"),
        ("decoder.layers_0.mlp.wo.AqtDotGeneral_0.qrhs.frozen.qvalue", "quantization"),
    ],
)
def test_foreign_leaves_alone_do_not_pass_for_an_unknown_model(leaf, what, tmp_path, out):
    s.fail(2, ["orbax2hf", s.save(tmp_path / "ckpt", {f"params.params.{leaf}": s.normal(3, 2)}), out], what)


def test_an_unknown_model_may_have_adapters(tmp_path):
    arrays = {"layers.0.proj.lora_a": s.normal(3, 2), "norm.weight": s.normal(3), "logit_scale": s.normal(1)}
    assert converters.plan(s.save(tmp_path / "ckpt", arrays)).mapping == "flax"


def plan_golden(name, changes, **options):
    folder = s.GOLDENS / name
    config = s.read_json(folder / "config.json") | changes
    return converters.plan(folder / "checkpoint", **s.golden_options(name) | {"config": config}, **options)


@pytest.mark.parametrize(
    ("name", "changes", "notice"),
    [
        ("maxtext-llama3.1-scanned", {"rope_scaling": None}, "need --mapping maxtext-llama"),
        ("maxtext-qwen3-scanned-tied", {"rope_scaling": {"type": "yarn", "factor": 4.0}}, "YaRN"),
        ("maxtext-gemma3-unscanned", {"rope_theta": 10000.0}, "rope_theta 1000000"),
        ("gemma3-nested", {"hidden_activation": "gelu"}, "tanh form"),
    ],
)
def test_a_config_value_that_is_known_to_mislead_is_pointed_out(name, changes, notice):
    assert notice in " ".join(plan_golden(name, changes).notices)
    assert notice not in " ".join(plan_golden(name, {}).notices)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("tf-bert", {"num_attention_heads": 7}, "num_attention_heads is 7"),
        ("tf-gpt2", {"n_head": 11}, "n_head is 11"),
        ("gemma3-nested", {"vocab_size": 999}, "--set vocab_size="),
        ("maxtext-llama-scanned", {"rope_scaling": {"type": "llama3"}}, r"maxtext-llama3\.1"),
        ("maxtext-llama-scanned", {"rope_parameters": {"rope_theta": 7.0}}, "rope_theta and rope_parameters disagree"),
    ],
)
def test_a_config_that_cannot_be_right_is_refused(name, changes, message):
    with pytest.raises(converters.MappingError, match=message):
        plan_golden(name, changes)


def test_set_also_overrides_what_transformers_derived_from_the_old_value():
    from transformers import T5Config

    saved = T5Config.from_pretrained(s.GOLDENS / "t5x-1.1").to_dict()
    stale = {key: saved[key] for key in ("dense_act_fn", "is_gated_act")}
    config = plan_golden("t5x-1.1", stale, set={"feed_forward_proj": "gated-silu"}).config
    assert T5Config.from_dict(config).dense_act_fn == "silu"


def test_integer_weights_are_refused(tmp_path, out):
    arrays = s.golden_weights("maxtext-qwen3-scanned-tied")
    arrays["decoder.layers.mlp.wo.kernel"] = arrays["decoder.layers.mlp.wo.kernel"].astype(np.int8)
    with pytest.raises(converters.MappingError, match=r"wo\.kernel is int8"):
        assert_golden("maxtext-qwen3-scanned-tied", out, s.save(tmp_path / "ckpt", arrays))


def flat(arrays, prefix="transformer/"):
    def key(name):
        *modules, leaf = (name + ".w" * name.endswith(("gating_einsum", "linear"))).split(".")
        return prefix + "/".join(modules), leaf

    return {key(name): values for name, values in arrays.items()}


def stacked_by_attention_type(arrays):
    leaves = [name.removeprefix("layer_0.") for name in arrays if name.startswith("layer_0.")]
    stacks = {
        f"stacked_layers.attention_type_{slot}.{leaf}": np.stack(
            [arrays[f"layer_{i}.{leaf}"] for i in range(slot, 13, 6)]
        )
        for slot in range(6)
        for leaf in leaves
    }
    return flat({name: values for name, values in arrays.items() if not name.startswith("layer_")} | stacks)


@pytest.mark.parametrize(
    "rearrange",
    [
        flat,
        lambda arrays: flat(arrays, "rlx_networks/policy_network/transformer/"),
        stacked_by_attention_type,
        lambda arrays: wrapped("params.")(arrays) | {"step": np.int32(1), "opt_state.0.count": np.int32(1)},
        lambda arrays: {name: v.swapaxes(1, 2) if "gating" in name else v for name, v in arrays.items()},
    ],
)
def test_other_forms_of_deepmind_gemma(rearrange, tmp_path, out):
    source = s.save(tmp_path / "ckpt", rearrange(s.restore(s.GOLDENS / "gemma3-nested/checkpoint")))
    assert_golden("gemma3-nested", out, source, mapping=None)


def test_deepmind_gemma_with_one_einsum_for_q_k_and_v(tmp_path, out):
    join = fused(["q_einsum", "kv_einsum"], "qkv_einsum", lambda p: np.concatenate([p[0][None], p[1].repeat(3, 1)]))
    source = s.save(tmp_path / "ckpt", join(s.restore(s.GOLDENS / "gemma3-nested/checkpoint")))
    assert_golden("gemma3-nested", out, source, set={"num_key_value_heads": 6})


def test_a_square_gating_weight_is_never_guessed(tmp_path, out):
    arrays = s.restore(s.GOLDENS / "gemma3-nested/checkpoint")
    arrays = {name: values[..., :24, :] if ".mlp." in name else values for name, values in arrays.items()}
    with pytest.raises(converters.MappingError, match=r"gating_einsum fits .* cannot decide"):
        assert_golden("gemma3-nested", out, s.save(tmp_path / "ckpt", arrays), set={"intermediate_size": 24})


@pytest.mark.parametrize(("head", "scope"), [("classifier", ""), ("squad", "cls/squad/")])
def test_bert_heads_with_the_config_and_vocabulary_beside_them(head, scope, tmp_path, out):
    import transformers

    folder = shutil.copytree(s.DATA / f"tensorflow/bert-{head}", tmp_path / "ckpt")
    s.write(folder / "bert_config.json", {"num_attention_heads": 6, "hidden_act": "gelu_new", "hidden_size": 30})
    s.write(folder / "vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\n")
    converters.convert(folder, out / "tuned")
    assert transformers.AutoTokenizer.from_pretrained(out / "tuned")("hello").input_ids == [2, 5, 3]
    assert_golden("tf-bert", out / "golden")
    ids, arrays = torch.arange(12)[None], converters.open_checkpoint(folder)
    encoded, outputs = s.pretrained(out / "golden").bert(ids), s.pretrained(out / "tuned")(ids)
    features = encoded.last_hidden_state if scope else encoded.pooler_output
    want = features.numpy() @ arrays[f"{scope}output_weights"].read().T + arrays[f"{scope}output_bias"].read()
    assert (
        s.error(torch.stack([outputs.start_logits, outputs.end_logits], -1) if scope else outputs.logits, want) < 1e-5
    )


def test_gpt2_vocabulary_gets_the_names_that_transformers_reads(tmp_path, out):
    folder = shutil.copytree(s.GOLDENS / "tf-gpt2/checkpoint", tmp_path / "ckpt")
    s.write(folder / "encoder.json", {"a": 0})
    s.write(folder / "vocab.bpe", "#version: 0.2\n")
    converters.convert(folder, out)
    assert (s.read_json(out / "vocab.json"), (out / "merges.txt").read_text()) == ({"a": 0}, "#version: 0.2\n")
