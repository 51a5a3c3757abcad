"""DeepSeek, Qwen3-Next and Qwen3.5 compute MaxText's logits, in each form in which MaxText saves them."""

import re

import numpy as np
import pytest
import support as s
import yaml

import converters

CASES = s.DATA / "maxtext-layers"
V2, V3, NEXT, DENSE = "deepseek2-unscanned", "deepseek3-scanned", "qwen3-next-tied", "qwen3.5-dense-unscanned"
BIAS = "DeepSeekMoeBlock_0.MoeBlock_0.gate.bias"
SAVED_BIAS = f"nnx_aux.model.decoder.moe_layers.{BIAS}"


def options(case, **changes):
    mapping = "maxtext-" + re.match(r"deepseek|qwen3-next|qwen3\.5", case)[0]
    return {"mapping": mapping, "config": CASES / case / "config.json"} | changes


def arrays_of(case):
    checkpoint = converters.open_checkpoint(CASES / case / "checkpoint")
    return {name: checkpoint[name].read() for name in checkpoint if name.startswith("params.") or name == SAVED_BIAS}


def assert_golden(case, out, source=None, **changes):
    report = converters.convert(source or CASES / case / "checkpoint", out, **options(case, **changes))
    assert s.logit_error(out, CASES / case / "golden.npz") < 5e-5
    return report


@pytest.mark.parametrize("case", sorted(folder.name for folder in CASES.iterdir()))
def test_golden_logits(case, out):
    assert_golden(case, out)


@pytest.mark.parametrize("case", [V2, V3, DENSE])
def test_detection(case):
    assert (
        converters.plan(CASES / case / "checkpoint", **options(case, mapping=None)).mapping == options(case)["mapping"]
    )


def test_the_two_hybrids_with_experts_have_the_same_arrays():
    with pytest.raises(converters.MappingError, match=r"(?s)maxtext-qwen3-next.*maxtext-qwen3\.5"):
        converters.plan(CASES / NEXT / "checkpoint")


def bias_at(name, axis):
    def move(arrays):
        arrays[f"{name}.decoder.moe_layers.{BIAS}"] = np.moveaxis(arrays.pop(SAVED_BIAS), 0, axis).copy()
        return arrays

    return move


def unscanned(arrays):
    result = {}
    for name, values in arrays.items():
        if "_layers." not in name:
            result[name] = values
            continue
        for number, layer in enumerate(np.moveaxis(values, 0 if name == SAVED_BIAS else 1, 0)):
            result[name.replace("_layers.", f"_layers_{number}.")] = layer.copy()
    return result


def as_nnx(arrays):
    arrays = bias_at("params.params", 0)(arrays)
    return {name.replace("params.params.", "base.") + ".value": values for name, values in arrays.items()}


def with_mtp(arrays):
    return arrays | {"params.params.mtp_block.mtp_layer_1.projection.kernel": s.normal(4, 2)}


@pytest.mark.parametrize(
    "form", [bias_at("params.MoEBiasVar", 0), bias_at("params.params", 1), unscanned, as_nnx, with_mtp]
)
def test_deepseeks_other_forms_give_the_same_tensors(form, tmp_path):
    want = s.exported(CASES / V3 / "checkpoint", tmp_path / "want", **options(V3))
    source = s.save(tmp_path / "ckpt", form(arrays_of(V3)))
    s.assert_same(s.exported(source, tmp_path / "got", **options(V3)), want)


def test_v2_names_the_transformers_that_computes_it_right():
    notices = converters.plan(CASES / V2 / "checkpoint", **options(V2)).notices
    assert any("transformers 5.15.1 or later" in notice for notice in notices)


def test_factors_alone_need_no_router_bias(tmp_path):
    arrays = arrays_of(V3)
    factors = {}
    for name in (name for name in arrays if name.endswith("layers.self_attention.wkv_a.kernel")):
        width, layers, latent = arrays[name].shape
        factors |= {f"{name}_lora_a": s.normal(width, layers, 1), f"{name}_lora_b": s.normal(1, layers, latent)}
    config = dict(converters.plan(s.save(tmp_path / "whole", arrays), **options(V3)).config)
    del config["scoring_func"], config["topk_method"]  # As transformers 5 saves it.
    source = s.save(tmp_path / "factors", factors)
    plan = converters.plan(source, mapping="maxtext-deepseek", config=config, lora="adapter", lora_alpha=3)
    assert "router" not in " ".join(plan.notices)


def test_v3_without_its_router_bias_is_refused(tmp_path):
    arrays = arrays_of(V3)
    del arrays[SAVED_BIAS]
    with pytest.raises(converters.MappingError, match="need the router's bias"):
        converters.plan(s.save(tmp_path / "ckpt", arrays), **options(V3))


@pytest.mark.parametrize(
    ("case", "settings", "message"),
    [
        (V3, {"first_k_dense_replace": 3}, "first_k_dense_replace is 3"),
        (V2, {"first_k_dense_replace": 0}, "first_k_dense_replace is 0"),
        (V3, {"q_lora_rank": None, "n_group": 4}, "n_group must divide"),
        (V2, {"q_lora_rank": 8}, "q_lora_rank is 8"),
        (V2, {"topk_method": "group_limited_greedy"}, "--set topk_method=greedy"),
        (V3, {"rope_scaling": {"rope_type": "yarn", "factor": 40}}, "mscale_all_dim"),
        (V3, {"rope_scaling": None}, "rope_scaling is missing"),
        (V2, {"rope_scaling": None}, "rope_scaling is missing"),
        (V3, {"rope_scaling": {"rope_type": "default"}}, "rope_scaling is not YaRN"),
        (V2, {"rope_scaling": {"rope_type": "linear", "factor": 2}}, "rope_scaling is not YaRN"),
        (NEXT, {"full_attention_interval": 4}, "full_attention_interval is 3 in the checkpoint"),
        (DENSE, {"layer_types": ["linear_attention", "full_attention"] * 2}, "layer 1 is not of the kind linear"),
        (DENSE, {"linear_num_key_heads": 2}, "linear_num_key_heads"),
    ],
)
def test_a_config_of_another_model_is_refused(case, settings, message):
    with pytest.raises(converters.MappingError, match=message):
        converters.plan(CASES / case / "checkpoint", **options(case, set=settings))


def test_a_config_as_transformers_saves_it(tmp_path):
    import transformers

    for case in (V2, V3, NEXT, DENSE):
        converters.convert(CASES / case / "checkpoint", tmp_path / case, **options(case))
        transformers.AutoConfig.from_pretrained(tmp_path / case).save_pretrained(tmp_path / "saved")
        assert_golden(case, tmp_path / f"{case}-again", config=tmp_path / "saved/config.json")


def test_the_config_of_a_multimodal_qwen(tmp_path, out):
    text = s.read_json(CASES / DENSE / "config.json") | {"attn_output_gate": True, "mtp_num_hidden_layers": 1}
    del text["architectures"]
    whole = {"model_type": "qwen3_5", "text_config": text, "vision_config": {"depth": 27}}
    assert_golden(DENSE, out, config=s.write(tmp_path / "config.json", whole))


@pytest.mark.parametrize("case", [V3, NEXT])
def test_ranks_get_shares_and_vllms_names_are_refused(case, out):
    source = CASES / case / "checkpoint"
    converters.convert(source, out, **options(case, tp=2, tp_layout="dcp"))
    s.succeed("verify", out, "--source", source)
    with pytest.raises(converters.UsageError, match=r"no vllm layout for .*: vLLM"):
        converters.plan(source, **options(case, tp=2, tp_layout="vllm"))


@pytest.mark.parametrize("settings", [{}, {"normalize_embedding_logits": True}])
def test_a_tied_dense_hybrid_scales_its_logits_only_if_told(settings, tmp_path, out):
    arrays = {name: values for name, values in arrays_of(DENSE).items() if "logits_dense" not in name}
    config = s.read_json(CASES / DENSE / "config.json") | {"tie_word_embeddings": True}
    tensors = s.exported(s.save(tmp_path / "tied", arrays), out, **options(DENSE, config=config, set=settings))
    divisor = config["hidden_size"] ** 0.5 if settings else 1
    stored = arrays["params.params.decoder.decoder_norm.scale"]
    np.testing.assert_allclose(1 + tensors["model.norm.weight"], (1 + stored) / divisor, rtol=1e-5)


def test_a_tied_hybrid_with_experts_must_say_whether_it_scales_its_logits():
    config = s.read_json(CASES / NEXT / "config.json")
    del config["normalize_embedding_logits"]
    with pytest.raises(converters.MappingError, match="--set normalize_embedding_logits=true"):
        converters.plan(CASES / NEXT / "checkpoint", **options(NEXT, config=config))


def test_a_run_of_v2_is_told_which_transformers_it_needs_and_nothing_of_a_bias(tmp_path):
    case = CASES / V2
    notices = "".join(converters.plan(case / "checkpoint", train_config=case / "run.yml").notices)
    assert "transformers 5.15.1" in notices
    assert "router bias" not in notices


def planned_with(case, folder, **settings):
    run = yaml.safe_load((CASES / case / "run.yml").read_text()) | settings
    return converters.plan(CASES / case / "checkpoint", train_config=s.write(folder / "run.yml", run))


@pytest.mark.parametrize("settings", [{"mscale": 0}, {"max_position_embeddings": 4096}])
def test_plain_rope_needs_no_rope_scaling_if_the_softmax_is_not_scaled(settings, tmp_path):
    plan = planned_with(V3, tmp_path, rope_type="default", **settings)
    assert (plan.config.get("rope_scaling"), plan.config["rope_interleave"]) == (None, False)
    assert any("vLLM does not read that key" in notice for notice in plan.notices)


@pytest.mark.parametrize(("base", "is_stale"), [(10_000, False), (5_000, False), (1_000_000, True), (20, True)])
def test_another_base_is_pointed_out_if_the_betas_of_plain_rope_do_not_fit_it(base, is_stale):
    case = CASES / "deepseek3-plain-rope"
    plan = converters.plan(case / "checkpoint", train_config=case / "run.yml", set={"rope_theta": base})
    assert any("do not stand for plain RoPE" in notice for notice in plan.notices) == is_stale


def test_a_hybrid_has_the_runs_cycle_even_where_no_shape_shows_it(tmp_path):
    assert planned_with(DENSE, tmp_path).config_origins["full_attention_interval"] == "--train-config"


def test_v2_cannot_have_plain_rope(tmp_path):
    with pytest.raises(converters.MappingError, match=r"rope_type is default.*neighbouring pairs"):
        planned_with(V2, tmp_path, rope_type="default")
