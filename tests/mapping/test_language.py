import numpy as np
import pytest
import support as s
from flax.serialization import msgpack_serialize
from flax.traverse_util import unflatten_dict

import converters
from converters.mapping.language import catalog, schema, yaml_file

NOT_MAPPINGS = ("conventions", "gguf", "train_config")
BUNDLED = sorted(file for file in (s.ROOT / "configs").rglob("*.yaml") if file.parent.name not in NOT_MAPPINGS)


@pytest.fixture
def export(tmp_path):
    def run(text, arrays, **options):
        mapping = s.write(tmp_path / "mine.yaml", f"version: 1\n{text}")
        return s.exported(s.save(tmp_path / "ckpt", arrays), tmp_path / "out", mapping=mapping, **options)

    return run


@pytest.mark.parametrize("file", BUNDLED, ids=lambda file: file.name)
def test_bundled_mappings_follow_the_schema(file):
    schema.validate(yaml_file.parse(file.read_bytes(), file.name))


def test_list_describes_every_mapping():
    assert all(catalog.load(name).description for name in catalog.names())
    assert {"raw", "nnx-llama", "tf-bert"} < {
        line.split()[0] for line in s.succeed("mapping", "list").stdout.splitlines()
    }


def test_unequal_parts_of_a_stacked_array(export):
    fused = s.normal(6, 2, 7, 4)
    text = """
sizes: {h: heads, g: kv_heads}
rules:
  - from: params/attn/qkv/kernel
    to: layers.{layer}.{part}
    axes: d layer n hd -> (n hd) d
    parts: {n: {q: h, k: g, v: g}}
"""
    got = export(text, {"params.attn.qkv.kernel": fused}, set={"heads": 3})
    parts = {"q": slice(0, 3), "k": slice(3, 5), "v": slice(5, 7)}
    s.assert_same(
        got, {f"layers.{i}.{p}": fused[:, i, at].reshape(6, -1).T for i in range(2) for p, at in parts.items()}
    )


STACKING = "rules:\n  - {from: 'expert_{e}.w', to: experts, axes: in out -> out e in}\n"


def test_an_index_in_the_source_stacks(export):
    arrays = {f"expert_{e}.w": s.normal(3, 4, seed=e) for e in range(11)}
    s.assert_same(export(STACKING, arrays), {"experts": np.stack([w.T for w in arrays.values()], 1)})


def test_a_gap_in_a_stack_is_refused(export):
    with pytest.raises(converters.MappingError, match="made of 3 arrays, but 2"):
        export(STACKING, {f"expert_{e}.w": s.normal(3, 4) for e in (0, 2)})


def test_arithmetic_is_in_float32_with_one_rounding(tmp_path, out):
    import ml_dtypes
    import torch

    values = s.normal(999).astype(ml_dtypes.bfloat16)
    text = "version: 1\nrules: [{from: w, to: w}]\nadjust: [{to: w, multiply: sqrt(n), add: -1}]"
    source = s.save(tmp_path / "ckpt", {"w": values})
    converters.convert(source, out, mapping=s.write(tmp_path / "m.yaml", text), set={"n": 128})
    assert torch.equal(s.load(out)["w"], (torch.tensor(values.astype("f4")) * 128**0.5 - 1).bfloat16())


def test_extending_replaces_adds_and_ignores(tmp_path, export):
    arrays = s.llama_arrays() | {"value_head.kernel.value": s.normal(40, 1), "cache.value": s.normal(3)}
    arrays["final_norm.scale.value"] = arrays.pop("norm.weight.value")
    s.write(tmp_path / "parts/head.yaml", "version: 1\nrules: [{from: value_head.kernel, to: score, axes: d n -> n d}]")
    text = """
extends: [nnx-llama, parts/head.yaml]
rules:
  - {from: final_norm.scale, to: model.norm.weight}
  - {from: lm_head.kernel, to: lm_head.weight, optional: head}
ignore: [cache]
config:
  defaults: {rms_norm_eps: 1e-6}
"""
    config = {"head_dim": 8, "rope_theta": 1e4, "max_position_embeddings": 9}
    got = export(text, arrays, config=config)
    assert (got["score"].shape, got["lm_head.weight"].shape, got["model.norm.weight"].shape) == (
        (1, 40),
        (40, 96),
        (40,),
    )
    assert s.read_json(tmp_path / "out/config.json")["rms_norm_eps"] == 1e-6
    assert s.read_json(tmp_path / "out/conversion.json")["left_out"] == {"cache.value": "ignored by the mapping"}


def test_a_rule_can_ask_for_training_state(export):
    arrays = {"params.w": s.normal(2), "step": np.array(7, np.int32)}
    assert export("rules: [{from: w, to: w}, {from: step, to: trained_for}]", arrays)["trained_for"] == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 1\nrules:\n  - from: a\n    too: b\n", r"bad.yaml:4: rules.0.too: unknown key"),
        (
            "version: 1\nrules:\n  - {from: a, to: b}\n  - {from: a, to: b, axes: x y -> x}",
            r"bad.yaml:4: 'y' goes nowhere",
        ),
        ("version: 1\nrules:\n  - {from: a, to: 'b{i}'}", r"bad.yaml:3: 'i' comes from nowhere"),
        ("version: 1\nrules:\n  - {from: a, to: b, axes: (x (y)) -> x y}", r"bad.yaml:3: cannot read the axes"),
        ("version: 1\nrules:\n  - {from: a, to: b, axes: x -> x, tp: y}", r"bad.yaml:3: `tp` names 'y'"),
        ("version: 1\nrules:\n  - {from: a, to: b, axes: x y -> (x y), tp: y}", r"bad.yaml:3: .* inside 'x'"),
        ("version: 1\nextends: nnx-llama\ntrim: [vocab]", r"bad.yaml:3: 'vocab' is not among"),
        ("version: 1\nextends: nnx-llama\nlayouts: {vllm: {repeat: [kv]}}", r"bad.yaml:3: 'kv' is not among"),
        ("version: 1\nrules:\n\t- from: a", r"bad.yaml:3: not valid YAML"),
        ("version: 1\nrules: []\nrules: []", r"bad.yaml:3: the key 'rules' is given twice"),
        ("version: 2", r"bad.yaml:1: format version 2 is newer"),
        ("rules: []", "'version' is a required"),
        ("", "starts with `version: 1`"),
        ("version: 1\nextends: bad.yaml", "extends itself"),
        ("version: 1\nextends: ../outside.yaml", "bad.yaml:2: .* within this mapping's folder"),
        ("version: 1\nbeside: {files: {../secret: x}}", "bad.yaml:2"),
        ("version: 1\nadjust:\n  - {to: a, add: '__import__(\"os\").getpid()'}", "bad.yaml:3: .* not made of numbers"),
        ("version: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("version: 1\nx: " + "[" * 200, "limit"),
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30)), "limit"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_errors_point_at_file_and_line(text, message, tmp_path, out):
    s.fail(2, ["orbax2hf", s.LLAMA_RUN, out, "--mapping", s.write(tmp_path / "bad.yaml", text)], message)


def test_a_near_fit_shows_every_difference_and_stops(tmp_path, out):
    arrays = s.llama_arrays() | {"layers.self_attn.q_proj.lora_a.value": s.normal(3, 40, 2), "extra.value": s.normal(2)}
    del arrays["layers.mlp.up_proj.kernel.value"]
    arguments = ["orbax2hf", s.save(tmp_path / "ckpt", arrays), out, "--config", s.LLAMA_CONFIG]
    s.fail(2, arguments, "nearly fits nnx-llama", "lora_a.*LoRA", "no rule takes extra", "up_proj.kernel is missing")


def test_a_layer_that_one_array_lacks_is_named(tmp_path, out):
    arrays = s.llama_arrays()
    arrays["layers.mlp.up_proj.kernel.value"] = arrays["layers.mlp.up_proj.kernel.value"][:2]
    s.fail(
        2, ["orbax2hf", s.save(tmp_path / "ckpt", arrays), out, "--config", s.LLAMA_CONFIG], r"layers\.2\.mlp\.up_proj"
    )


def test_each_glob_of_an_adjustment_must_match(export):
    with pytest.raises(converters.MappingError, match="adjustment of typo matches no tensor"):
        export("rules: [{from: w, to: w}]\nadjust: [{to: [w, typo], add: 1}]", {"w": s.normal(2)})


def test_every_layer_of_a_stack_needs_every_tensor(export):
    text = """
stacks: {i: {to: "h.{i}.", places: [{from: "layer_{i}."}]}}
rules: [{in: i, from: a, to: a}, {in: i, from: b, to: b}]
"""
    with pytest.raises(converters.MappingError, match=r"nothing fills h\.1\.b"):
        export(text, dict.fromkeys(["layer_0.a", "layer_0.b", "layer_1.a"], s.normal(2)))


@pytest.mark.parametrize("name", ["lm_head", "output"])
def test_a_head_from_a_users_rule_is_untied(name, tmp_path, export):
    arrays = {key.replace("lm_head", name): values for key, values in s.llama_arrays().items()}
    config = {key: value for key, value in s.read_json(s.LLAMA_CONFIG).items() if key != "tie_word_embeddings"}
    rule = f"{{from: {name}.kernel, to: lm_head.weight, axes: d v -> v d}}"
    assert "lm_head.weight" in export(f"extends: nnx-llama\nrules: [{rule}]", arrays, config=config)
    assert s.read_json(tmp_path / "out/config.json")["tie_word_embeddings"] is False


def test_a_head_that_the_config_would_overrule_is_refused(export):
    name = "maxtext-gemma2-scanned"
    arrays = s.golden_weights(name) | {"head": s.normal(2, 2)}
    text = "extends: maxtext-gemma2\nrules: [{from: head, to: lm_head.weight}]"
    with pytest.raises(converters.MappingError, match="the config ties it"):
        export(text, arrays, config=s.GOLDENS / name / "config.json")


def test_a_family_is_detected_among_hundreds_of_layers(tmp_path):
    arrays = {}
    for key, values in s.llama_arrays().items():
        arrays |= {key.replace("layers.", f"layers.{i}."): values[0] if "layers" in key else values for i in range(201)}
    config = s.read_json(s.LLAMA_CONFIG) | {"num_hidden_layers": 201}
    (tmp_path / "model.msgpack").write_bytes(msgpack_serialize(unflatten_dict(arrays, sep=".")))
    assert converters.plan(tmp_path / "model.msgpack", config=config).mapping == "nnx-llama"
