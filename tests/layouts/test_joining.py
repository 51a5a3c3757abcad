"""Stacked experts stay one move where they can, and give the same values either way."""

import numpy as np
import pytest
import support as s
from vllm_cases import AS_QWEN2

import converters

EXPERTS = s.normal(3, 4, 6)
JOIN = "layouts: {dcp: {join: {experts: {from: ['w.{e}']}}}}"


@pytest.mark.parametrize(
    ("arrays", "rule", "moves"),
    [
        ({"w": EXPERTS}, "from: w, axes: e d f -> f d", 1),
        ({"w": EXPERTS.transpose(1, 2, 0).reshape(4, 18)}, "from: w, axes: d (f e) -> f d", 1),
        ({"w": EXPERTS.reshape(12, 6)}, "from: w, axes: (e d) f -> f d", 1),
        ({f"w{e}": values for e, values in enumerate(EXPERTS)}, "from: 'w{e}', axes: d f -> f d", 3),
    ],
)
def test_a_stack_of_experts(arrays, rule, moves, tmp_path, out):
    text = f"version: 1\nsizes: {{e: 3}}\nrules: [{{{rule}, to: 'w.{{e}}', tp: f}}]\n{JOIN}"
    source, options = s.save(tmp_path / "ckpt", arrays), {"mapping": s.write(tmp_path / "m.yaml", text), "tp": 2}
    assert [len(tensor.moves) for tensor in converters.plan(source, **options).tensors] == [moves] * 2
    converters.convert(source, out, **options)
    shares = [s.load(out, f"shard-0000{rank}-*")["experts"] for rank in (1, 2)]
    np.testing.assert_array_equal(np.concatenate(shares, 1), EXPERTS.transpose(0, 2, 1))


def test_a_split_past_the_limit_of_tensors_is_refused(out, monkeypatch):
    monkeypatch.setattr("converters.support.limits.ARRAYS", 50)
    s.fail(2, ["orbax2hf", s.LLAMA_RUN, out, "--config", s.LLAMA_CONFIG, "--tp=2"], "more tensors than the limit")


def test_vllm_gets_the_biases_fused_as_the_weights_are(tmp_path, out):
    sizes = {"q": 32, "k": 16, "v": 16}
    biases = {name: s.normal(3, size, seed=ord(name)) for name, size in sizes.items()}
    arrays = s.llama_arrays() | {f"layers.self_attn.{name}_proj.bias.value": bias for name, bias in biases.items()}
    rule = (
        "{{in: layer, from: self_attn.{0}_proj.bias, to: self_attn.{0}_proj.bias, axes: ({1} hd) -> ({1} hd), tp: {1}}}"
    )
    rules = ", ".join(rule.format(*pair) for pair in ("qh", "kg", "vg"))
    config = "config: {fixed: {model_type: qwen2, architectures: [Qwen2ForCausalLM]}}"
    mapping = s.write(tmp_path / "m.yaml", f"version: 1\nextends: nnx-llama\nrules: [{rules}]\n{config}")
    options = {"mapping": mapping, "config": s.read_json(s.LLAMA_CONFIG) | AS_QWEN2}
    converters.convert(s.save(tmp_path / "ckpt", arrays), out, tp=2, tp_layout="vllm", **options)
    want = np.concatenate([np.split(bias[0], 2)[1] for bias in biases.values()])
    np.testing.assert_array_equal(s.load(out, "model-rank-1-*")["model.layers.0.self_attn.qkv_proj.bias"], want)
