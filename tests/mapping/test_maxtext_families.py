"""Gemma 1 and 4, gpt-oss, OLMo 3, Llama 4 and Qwen 2.5: MaxText's logits in every form and RoPE spelling."""

import lzma
import re
import shlex

import numpy as np
import pytest
import safetensors.numpy
import support as s
import transformers

import converters
from converters.mapping.language import catalog

CASES = s.DATA / "maxtext-weights"
NAMES = sorted(folder.name for folder in CASES.iterdir())
OLMO_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 8192}
GLOBAL_BASE = "rope_parameters.full_attention.rope_theta"


def weights(name):
    return safetensors.numpy.load(lzma.decompress((CASES / name / "weights.safetensors.xz").read_bytes()))


def config(name, without=(), **changes):
    values = s.read_json(CASES / name / "config.json") | changes
    return {key: value for key, value in values.items() if key not in without}


def mapping(name):
    return s.read_json(CASES / name / "case.json")["mapping"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("maxtext")
    return {name: s.save(root / name, weights(name)) for name in NAMES}


@pytest.fixture
def plan(saved):
    return lambda name, **options: converters.plan(
        saved[name], **{"mapping": mapping(name), "config": config(name)} | options
    )


@pytest.fixture
def error(saved, out):
    def error(name, source=None, **options):
        converters.convert(source or saved[name], out, **{"mapping": mapping(name), "config": config(name)} | options)
        return s.logit_error(out, CASES / name / "golden.npz")

    return error


@pytest.mark.parametrize("name", NAMES)
def test_a_detected_family_gives_maxtexts_logits(name, error):
    assert error(name, mapping=None) < 2e-5


@pytest.mark.parametrize("name", NAMES)
def test_the_config_that_transformers_saves_works_too(name, error, tmp_path):
    transformers.AutoConfig.for_model(**config(name, eos_token_id=1)).save_pretrained(tmp_path / "model")
    assert error(name, config=tmp_path / "model/config.json") < 2e-5


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gemma", []),
        ("gpt-oss", ["sliding_window", "num_experts_per_tok", "swiglu_limit"]),
        ("llama4", ["max_position_embeddings", "interleave_moe_layer_step", "use_qk_norm", "attention_chunk_size"]),
        ("gemma4-moe", ["max_position_embeddings", "sliding_window", "attention_k_eq_v", "top_k_experts"]),
        (
            "gemma4-e2b",
            [
                "max_position_embeddings",
                "sliding_window",
                "attention_k_eq_v",
                "num_kv_shared_layers",
                "use_double_wide_mlp",
            ],
        ),
    ],
)
def test_shapes_and_the_preset_give_the_rest(name, keys, error):
    assert error(name, config=None, set={key: config(name)[key] for key in keys}) < 2e-5


def test_a_swiglu_limit_that_transformers_4_ignores_gets_a_notice(plan):
    for limit, is_noticed in {1.5: True, 7.0: False}.items():
        notices = plan("gpt-oss", set={"swiglu_limit": limit}).notices
        assert any("ignores swiglu_limit" in notice for notice in notices) == is_noticed


RUNS = {
    "gpt-oss": "model_name=gpt-oss-20b base_num_query_heads=4 base_num_kv_heads=2 base_num_decoder_layers=6 "
    "base_moe_mlp_dim=20 base_mlp_dim=20 num_experts=5 mlp_activations_limit=1.5",
    "olmo3": "model_name=olmo3-7b base_num_query_heads=6 base_num_kv_heads=3 base_num_decoder_layers=8 base_mlp_dim=40",
}


@pytest.mark.parametrize(("name", "notice"), [("gpt-oss", "ignores swiglu_limit"), ("olmo3", "with transformers 5")])
def test_what_transformers_4_computes_wrongly_gets_a_notice_with_train_config_too(name, notice, plan, tmp_path):
    run = f"{RUNS[name]} override_model_config=true base_emb_dim=28 head_dim=8 vocab_size=84"
    assert notice in "".join(plan(name, config=None, train_config=s.write(tmp_path / "run.sh", run)).notices)
    assert notice in "".join(plan(name).notices)


def unscanned(arrays, level="layers_"):
    """Takes both of MaxText's ways to scan a cycle apart."""
    cycle = len({name.split(".")[2] for name in arrays if name.startswith("decoder.layers.layers_")})
    result = {}
    for name, values in arrays.items():
        if found := re.match(r"decoder\.layers\.layers_(\d)\.(.*)", name):
            layers = {row * cycle + int(found[1]): values[:, row] for row in range(values.shape[1])}
        elif found := re.match(r"decoder\.(layers)\.(.*)", name):
            layers = {row: values[:, row] for row in range(values.shape[1])}
        elif found := re.match(r"decoder\.scanned_blocks\.(global_layer)\.(.*)", name):
            layers = {row * 6 + 5: values[:, row] for row in range(values.shape[1])}
        elif found := re.match(r"decoder\.scanned_blocks\.(local_layers)\.(.*)", name):
            layers = {row * 6 + slot: values[:, row, slot] for row, slot in np.ndindex(values.shape[1:3])}
        else:
            result[name] = values
            continue
        result |= {f"decoder.{level}{layer}.{found[2]}": part for layer, part in layers.items()}
    return result


def nnx(arrays):
    return {f"{name}.value": values for name, values in unscanned(arrays, "layers.").items()}


def test_multi_token_prediction_is_left_out(error, tmp_path):
    arrays = weights("olmo3") | {"mtp_block.mtp_layer_1.projection.kernel": s.normal(4, 2)}
    assert error("olmo3", s.save(tmp_path / "source", arrays)) < 2e-5


def layers_first(arrays):
    def moved(name, values):
        if ".local_layers." in name:
            return np.moveaxis(values, 0, 2)
        return values.swapaxes(0, 1) if ".layers." in name or ".global_layer." in name else values

    return {name: moved(name, values) for name, values in arrays.items()}


def fused(arrays):
    """fused_qkv, fused_mlp and prefuse_moe_weights, wherever a layer has all the parts."""
    fusions = [
        ([".query.kernel", ".key.kernel", ".value.kernel"], ".qkv_proj.kernel", np.concatenate, -2),
        ([".query.bias", ".key.bias", ".value.bias"], ".qkv_proj.bias", np.concatenate, -2),
        ([".wi_0.kernel", ".wi_1.kernel"], ".wi.kernel", np.stack, -2),
        ([".wi_0", ".wi_1"], ".wi", np.concatenate, -1),
    ]
    arrays = unscanned(arrays)
    for parts, whole, join, axis in fusions:
        for stem in [name.removesuffix(parts[-1]) for name in arrays if name.endswith(parts[-1])]:
            arrays[stem + whole] = join([arrays.pop(stem + part) for part in parts], axis)
    return arrays


@pytest.mark.parametrize(
    ("name", "rearrange"),
    [
        *((name, form) for name in NAMES for form in (nnx, fused)),
        *((name, layers_first) for name in ("gemma", "gemma4-moe", "gpt-oss", "olmo3", "llama4")),
    ],
)
def test_other_forms(name, rearrange, error, tmp_path):
    assert error(name, s.save(tmp_path / "ckpt", rearrange(weights(name))), mapping=None) < 2e-5


@pytest.mark.parametrize("name", ["gemma", "gemma4-e2b"])
def test_an_untied_gemma_has_a_head_and_no_soft_cap(name, tmp_path, out):
    arrays = weights(name)
    embedding = arrays["token_embedder.embedding"]
    arrays["decoder.logits_dense.kernel"] = embedding.T / np.float32(np.sqrt(embedding.shape[1]))
    settings = config(name, without=["tie_word_embeddings", "final_logit_softcapping"])
    converters.convert(s.save(tmp_path / "ckpt", arrays), out, config=settings)
    written = s.read_json(out / "config.json")
    assert (written["tie_word_embeddings"], written.get("final_logit_softcapping")) == (False, None)
    s.write(out / "config.json", config(name, tie_word_embeddings=False))
    assert s.logit_error(out, CASES / name / "golden.npz") < 2e-5


def test_an_untied_gemma2_has_a_head_and_no_soft_cap(tmp_path, out):
    golden, arrays = s.GOLDENS / "maxtext-gemma2-scanned", s.golden_weights("maxtext-gemma2-scanned")
    embedding = arrays["token_embedder.embedding"]
    arrays["decoder.logits_dense.kernel"] = embedding.T / np.float32(np.sqrt(embedding.shape[1]))
    tied = s.read_json(golden / "config.json")
    untied = tied | {"tie_word_embeddings": False}
    source = s.save(tmp_path / "ckpt", arrays)
    with pytest.raises(converters.MappingError, match="--set final_logit_softcapping=null"):
        converters.plan(source, config=untied)
    converters.convert(source, out, config=untied, set={"final_logit_softcapping": None})
    s.write(out / "config.json", untied)
    assert s.logit_error(out, golden / "golden.npz") < 5e-5


def test_qwen2_with_fused_biases(tmp_path, out):
    golden = s.GOLDENS / "tunix-qwen2"
    converters.convert(golden / "checkpoint", tmp_path / "model", **s.golden_options("tunix-qwen2"))
    s.succeed("hf2orbax", tmp_path / "model", tmp_path / "scanned", "--mapping=maxtext-qwen2")
    arrays = {name.removeprefix("params.params."): v for name, v in s.restore(tmp_path / "scanned/0/items").items()}
    converters.convert(s.save(tmp_path / "ckpt", fused(arrays)), out, config=tmp_path / "model/config.json")
    assert s.logit_error(out, golden / "golden.npz") < 2e-5


@pytest.mark.parametrize(
    ("in_file", "settings"),
    [
        ({"rope_theta": 5e5, "rope_scaling": OLMO_YARN}, {}),
        ({"rope_parameters": OLMO_YARN | {"rope_theta": 5e5}}, {}),
        ({"rope_theta": 1e4}, {"rope_theta": 5e5, "rope_scaling": OLMO_YARN}),
        ({"rope_scaling": OLMO_YARN | {"factor": 2.0}}, {"rope_scaling.factor": 8.0}),
        ({"rope_theta": 1e4, "rope_scaling": None}, {"rope_parameters": config("olmo3")["rope_parameters"]}),
    ],
)
def test_every_spelling_of_olmos_rope_reaches_the_sliding_layers(in_file, settings, error):
    assert error("olmo3", config=config("olmo3", without=["rope_parameters"]) | in_file, set=settings) < 2e-5


def test_olmos_base_reaches_the_sliding_layers_without_scaling(plan):
    written = plan("olmo3", set={"rope_theta": 1e4, "rope_scaling": None}).config
    loaded = transformers.AutoConfig.for_model(**written).rope_parameters
    assert loaded["sliding_attention"] == loaded["full_attention"] == {"rope_type": "default", "rope_theta": 1e4}


def test_unequal_rope_in_olmo_is_refused_with_a_fix_that_works(plan, error):
    parameters = config("olmo3")["rope_parameters"] | {"sliding_attention": {"rope_type": "default", "rope_theta": 5e5}}
    published = config("olmo3", rope_parameters=parameters)
    with pytest.raises(converters.MappingError, match="not the same for sliding_attention") as stop:
        plan("olmo3", config=published)
    fix = shlex.split(re.search("--set ('.*')", str(stop.value))[1])
    assert error("olmo3", config=published, set=fix) < 2e-5


def test_a_mapping_that_does_not_know_the_class_keeps_rope_for_each_type_of_layer(error, tmp_path):
    mine = s.write(tmp_path / "mine.yaml", "version: 1\nextends: maxtext-olmo3\nconfig: {same_rope: [], keys_for: []}")
    assert error("olmo3", mapping=mine) < 2e-5


def test_an_older_key_is_not_set_on_a_folder_with_rope_for_each_type_of_layer(error, out):
    error("olmo3")
    with pytest.raises(converters.MappingError, match=f"--set rope_theta would be overruled.*{GLOBAL_BASE}"):
        converters.plan(out, set={"rope_theta": 1e4})
    wanted = config("olmo3")["rope_parameters"]
    wanted["full_attention"]["rope_theta"] = 1e4
    written = converters.plan(out, set={GLOBAL_BASE: 1e4}).config
    assert transformers.AutoConfig.for_model(**written).rope_parameters == wanted


def test_llama4_scouts_published_scaling_is_refused_with_maxtexts_own(plan):
    scaling = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 1.0}
    published = config("llama4", rope_scaling=scaling | {"original_max_position_embeddings": 8192}, no_rope_layers=[])
    with pytest.raises(converters.MappingError, match="rope_use_scale") as stop:
        plan("llama4", config=published)
    fix = shlex.split(re.search("--set ('.*')", str(stop.value))[1])
    assert plan("llama4", config=published, set=fix).config["rope_scaling"]["high_freq_factor"] == 4


@pytest.mark.parametrize("settings", [{"rope_scaling": None}, {"rope_parameters": {"rope_type": "default"}}])
def test_gpt_oss_without_scaling_does_not_get_the_classs_yarn(settings, plan):
    loaded = transformers.AutoConfig.for_model(**plan("gpt-oss", set=settings).config)
    assert loaded.rope_parameters == {"rope_type": "default", "rope_theta": 150000.0}


def test_gemma4_takes_one_rope_value_and_null_for_the_older_keys(plan):
    written = plan("gemma4-moe", config=config("gemma4-moe", rope_scaling=None), set=[f"{GLOBAL_BASE}=500000"]).config
    wanted = config("gemma4-moe")["rope_parameters"]
    wanted["full_attention"]["rope_theta"] = 5e5
    assert transformers.AutoConfig.for_model(**written).rope_parameters == wanted


@pytest.mark.parametrize("where", ["config", "set"])
@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gemma4-moe", {"rope_theta": 5e5}, f"rope_theta would have no effect.*{GLOBAL_BASE}"),
        ("gemma4-moe", {"rope_local_base_freq": 5e3}, "rope_local_base_freq would have no effect"),
        ("gemma4-moe", {"rope_scaling": {"rope_type": "linear", "factor": 8}}, "rope_scaling would have no effect"),
        ("gemma4-moe", {"partial_rotary_factor": 0.5}, "partial_rotary_factor would have no effect"),
        ("gemma4-moe", {"rope_parameters": {"rope_theta": 5e5}}, "rope_parameters.rope_theta would have no effect"),
        ("gemma4-moe", {"rope_parameters": {"full_attention": {"rope_type": "default"}}}, "proportional"),
        ("gemma4-moe", {"attention_k_eq_v": False}, "attention_k_eq_v"),
        ("gemma4-moe", {"layer_types": ["full_attention"] * 12}, "layer_types is"),
        ("gemma4-moe", {"top_k_experts": None}, "top_k_experts is missing"),
        ("gemma4-moe", {"hidden_size_per_layer_input": 4}, "hidden_size_per_layer_input is 4"),
        ("gemma4-e2b", {"hidden_size_per_layer_input": 0}, "hidden_size_per_layer_input"),
        ("gemma4-e2b", {"num_kv_shared_layers": 4}, "num_kv_shared_layers"),
        ("gemma4-e2b", {"use_double_wide_mlp": False}, "use_double_wide_mlp"),
        ("gpt-oss", {"rope_scaling": OLMO_YARN}, "rope_scaling.truncate=false"),
        ("gpt-oss", {"layer_types": ["full_attention"] * 6}, "--set layer_types=null"),
        ("llama4", {"interleave_moe_layer_step": 1}, "interleave_moe_layer_step is 1"),
        ("llama4", {"no_rope_layers": [1] * 8}, "no_rope_layers is"),
        ("llama4", {"no_rope_layer_interval": 3}, "no_rope_layer_interval"),
        ("llama4", {"floor_scale": 4}, "floor_scale"),
    ],
)
def test_a_value_that_would_give_another_model_is_refused(name, changes, message, where, plan):
    options = {"config": config(name, **changes)} if where == "config" else {"set": changes}
    with pytest.raises(converters.MappingError, match=message):
        plan(name, **options)


def test_gemma4_with_a_partial_cycle_is_refused(tmp_path):
    arrays = {name: v for name, v in unscanned(weights("gemma4-moe")).items() if ".layers_11." not in name}
    settings = config("gemma4-moe", without=["layer_types", "num_hidden_layers"])
    with pytest.raises(converters.MappingError, match="Only whole cycles"):
        converters.plan(s.save(tmp_path / "ckpt", arrays), config=settings)


def test_gemma4_with_scanned_layers_left_over_is_refused_for_the_same_reason(tmp_path):
    arrays = weights("gemma4-moe")
    local = {name: values for name, values in arrays.items() if ".local_layers." in name}
    arrays |= {name.replace("scanned_blocks", "layers_remainder"): values[:, 0, :2] for name, values in local.items()}
    with pytest.raises(converters.MappingError, match="makes the last layer global"):
        converters.plan(s.save(tmp_path / "ckpt", arrays), config=config("gemma4-moe"))


def test_gemmas_published_gelu_is_written_as_the_tanh_form(plan):
    assert plan("gemma", config=config("gemma", hidden_act="gelu")).config["hidden_act"] == "gelu_pytorch_tanh"


@pytest.mark.parametrize(("name", "outer"), [("llama4", "llama4"), ("gemma4-moe", "gemma4")])
def test_a_multimodal_config_gives_its_text_model(name, outer, plan):
    whole = {"model_type": outer, "text_config": config(name, without=["architectures"]), "vision_config": {}}
    assert plan(name, config=whole).config == plan(name).config


@pytest.mark.parametrize("form", [dict, fused])
@pytest.mark.parametrize(
    ("name", "experts", "dim"), [("llama4", "feed_forward.experts", 2), ("gemma4-moe", "experts", 1)]
)
def test_a_rank_has_its_share_of_both_halves_of_fused_experts(name, experts, dim, form, tmp_path, out):
    arrays = unscanned(weights(name))
    for key in [key for key in arrays if key.endswith(".key.kernel") and arrays[key].shape[1] == 1]:
        arrays[key] = arrays[key].repeat(2, axis=1)  # Each rank needs a key head.
    source = s.save(tmp_path / "source", form(arrays))
    options = {"mapping": mapping(name), "config": config(name, without=["num_global_key_value_heads"])}
    whole = s.exported(source, tmp_path / "whole", **options)
    converters.convert(source, out, tp=2, tp_layout="dcp", **options)
    s.succeed("verify", out, "--source", source)

    gate_up, down = f"model.layers.1.{experts}.gate_up_proj", f"model.layers.1.{experts}.down_proj"
    gate, up = np.split(whole[gate_up], 2, dim)
    for rank in range(2):
        first, second = map(safetensors.numpy.load_file, sorted(out.glob(f"shard-{rank + 1:05}-*")))
        np.testing.assert_array_equal(first[gate_up], np.split(gate, 2, dim)[rank])
        np.testing.assert_array_equal(second[gate_up], np.split(up, 2, dim)[rank])
        np.testing.assert_array_equal(first[down], np.split(whole[down], 2, 3 - dim)[rank])


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"gemma", "olmo3"}))
def test_vllms_layout_is_refused(name, plan):
    with pytest.raises(converters.UsageError, match=r"no vllm layout for .*: vLLM"):
        plan(name, tp=1, tp_layout="vllm")


@pytest.mark.parametrize("name", NAMES)
def test_an_export_can_be_read_as_a_hugging_face_folder(name, error, out, tmp_path):
    error(name)
    if name == "gemma":
        s.write(out / "config.json", config(name, without=["tie_word_embeddings"]))  # As it is published.
    s.assert_same(s.exported(out, tmp_path / "again"), s.load(out))


@pytest.mark.parametrize("name", NAMES)
def test_the_mapping_lists_every_key_of_its_class(name):
    rules = catalog.load(mapping(name)).config
    config_class = transformers.CONFIG_MAPPING[rules.model_type]
    wanted = config_class.__dataclass_fields__.keys() - dir(transformers.PreTrainedConfig)
    assert wanted - {*rules.keys, *rules.aliases, "rope_parameters"} == set()
