"""The vllm layout is offered only where it was compared with vLLM, and never with a tensor that vLLM would not load."""

import json

import pytest
import support as s
from published import edit_config, edit_tensors, tiny_folder
from vllm_cases import AS_QWEN2, FOLDERS, OWN, TRAINED, bias_rule, biased_llama

import converters
from converters.mapping.language import catalog
from converters.planning.arranging import vllm_classes

SPLIT = ["--tp=2", "--tp-layout=vllm"]
FAMILIES = {name: catalog.load(name) for name in catalog.names()}
HEAD_RULE = "{from: value_head.kernel, to: value_head.weight, axes: d n -> n d}"


def test_every_family_with_the_layout_is_compared_with_vllm():
    assert {name for name, spec in FAMILIES.items() if "vllm" in spec.layouts} == TRAINED.keys()
    model_types = {spec.config.model_type for spec in FAMILIES.values()} - {None}
    mirrors = {model_type: catalog.for_hugging_face(model_type) for model_type in model_types}
    offered = {model_type: spec for model_type, spec in mirrors.items() if spec and "vllm" in spec.layouts}
    assert offered.keys() == {model_type for model_type, _ in FOLDERS.values()}
    classes = {spec.resolved["config"]["fixed"]["architectures"][0] for spec in offered.values()}
    assert classes == vllm_classes._table().classes.keys()


@pytest.mark.parametrize("case", OWN)
def test_biases_that_the_class_has_are_accepted(case, tmp_path):
    source, options = OWN[case](tmp_path)
    plan = converters.plan(source, tp=2, tp_layout="vllm", **options)
    assert "model.layers.0.self_attn.qkv_proj.bias" in {tensor.name for tensor in plan.tensors}


@pytest.mark.parametrize(
    ("biases", "config", "messages"),
    [
        ("qkv", {}, [r"no place for model.layers.\{0..2\}.self_attn.qkv_proj.bias", "only where.*attention_bias"]),
        ("qkv", {"attention_bias": True}, [r"needs model.layers.\{0..2\}.self_attn.o_proj.bias"]),
        ("o", {}, ["no place for .*o_proj.bias"]),
        ("qkv", {"qkv_bias": True}, ["no place for .*qkv_proj.bias"]),
        ("qv", AS_QWEN2, ["needs model.layers.0.self_attn.k_proj.bias"]),
    ],
)
def test_biases_that_the_class_lacks_are_refused(biases, config, messages, tmp_path, out):
    source, options = biased_llama(biases, config, tmp_path)
    s.fail(2, ["export", source, out, *SPLIT, *(f"--{key}={value}" for key, value in options.items())], *messages)
    assert not out.exists()


def test_a_bias_that_is_not_cut_is_refused(tmp_path):
    source, options = biased_llama("qkv", AS_QWEN2, tmp_path)
    mapping = options["mapping"]
    mapping.write_text(mapping.read_text().replace(bias_rule("q"), bias_rule("q").replace(", tp: h", "")))
    with pytest.raises(converters.UsageError, match=r"qkv_proj.bias each rank needs the shape \(32,\).*\(48,\)"):
        converters.plan(source, tp=2, tp_layout="vllm", **options)


@pytest.fixture
def with_value_head(tmp_path, out):
    source = s.save(tmp_path / "ckpt", s.llama_arrays() | {"value_head.kernel.value": s.normal(40, 1)})

    def command(more=""):
        mapping = s.write(tmp_path / "m.yaml", f"version: 1\nextends: nnx-llama\nrules: [{HEAD_RULE}]\n{more}")
        return ["export", source, out, "--config", s.LLAMA_CONFIG, "--mapping", mapping, *SPLIT]

    return command


def test_an_extra_head_is_refused_unless_the_mapping_lifts_the_check(with_value_head, out):
    s.fail(2, with_value_head(), "no place for value_head.weight")
    s.succeed(*with_value_head("layouts: {vllm: {check: false}}"))
    assert "value_head.weight" in s.load(out)


def test_projections_left_unfused_are_refused(with_value_head):
    unfused = "layouts: {vllm: {join: {'model.layers.{layer}.mlp.gate_up_proj.weight': null}}}"
    s.fail(2, with_value_head(unfused), "no place for .*mlp.gate_proj.weight", "needs .*mlp.gate_up_proj.weight")


def test_a_class_of_ones_own_gets_a_notice_and_a_classifier_is_refused(with_value_head):
    def as_class(name):
        config = {"fixed": {"architectures": [name]}, "keys": {"architectures": {"kind": "list", "one_of": [name]}}}
        return [*with_value_head(f"config: {json.dumps(config)}"), f'--set=architectures=["{name}"]']

    s.fail(2, as_class("LlamaForSequenceClassification"), "LlamaForSequenceClassification: .*another head")
    assert "not checked against vLLM's: the class Critic" in s.succeed(*as_class("Critic")).stderr


def test_an_export_that_is_older_than_the_check_still_verifies(with_value_head, out, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(vllm_classes, "check_rank", lambda *_: [])
        s.succeed(*with_value_head())
    s.succeed("verify", out, "--source", tmp_path / "ckpt")


@pytest.mark.parametrize(
    ("model_type", "changes", "message"),
    [
        ("qwen3", {"attention_bias": True}, "no place for .*o_proj.bias"),
        ("qwen3_moe", {"num_experts": 1, "num_experts_per_tok": 1}, "needs ranks <= num_experts"),
        ("gemma2", {"tie_word_embeddings": False}, "no place for lm_head.weight"),
        ("llama", {"kind": "AutoModelForSequenceClassification"}, "LlamaForSequenceClassification"),
    ],
)
def test_a_folder_that_vllm_would_not_load_is_refused(model_type, changes, message, tmp_path, out):
    s.fail(2, ["export", tiny_folder(tmp_path / "source", model_type, **changes), out, *SPLIT], message)


def test_a_folder_with_a_stray_tensor_or_a_key_that_only_vllm_reads_is_refused(tmp_path, out):
    source = tiny_folder(tmp_path / "source", "mistral")
    edit_config(source, qkv_bias=True)
    s.fail(2, ["export", source, out, *SPLIT], "needs .*qkv_proj.bias")
    edit_config(source, without=["qkv_bias"])
    edit_tensors(source, {"v_head.summary.weight": s.load(source)["model.norm.weight"]})
    s.fail(2, ["export", source, out, *SPLIT], "v_head.summary.weight")


def test_the_router_of_qwen3_moe_has_the_name_that_vllm_keeps():
    name = "maxtext-qwen3-moe-scanned"
    plan = converters.plan(s.GOLDENS / name / "checkpoint", tp=2, tp_layout="vllm", **s.golden_options(name))
    routers = {tensor.name for tensor in plan.tensors if tensor.name.endswith("gate.weight") and ".0." in tensor.name}
    assert routers == {"model.layers.0.mlp.experts.gate.weight"}
