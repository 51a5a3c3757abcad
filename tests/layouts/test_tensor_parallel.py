import os
import subprocess
import sys

import numpy as np
import pytest
import support as s
import torch
from torch.nn import functional

import converters

DECODERS = sorted(folder.name for folder in s.GOLDENS.iterdir() if not folder.name.startswith(("t5x", "tf-")))
LLAMA = ["orbax2hf", s.LLAMA_RUN, "--config", s.LLAMA_CONFIG]

ONE_RANK = """
import sys, numpy, torch, transformers
torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[1]}/meeting", rank=int(sys.argv[2]), world_size=2)
for name in sys.argv[3:]:
    split = transformers.distributed.DistributedConfig(tp_size=2)
    model = transformers.AutoModelForCausalLM.from_pretrained(f"{sys.argv[1]}/{name}", distributed_config=split, attn_implementation="eager")
    with torch.no_grad():
        logits = model(torch.tensor(numpy.load(f"{sys.argv[1]}/{name}.npz")["input_ids"])).logits
    numpy.save(f"{sys.argv[1]}/{name}-{sys.argv[2]}", logits.numpy())
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""  # noqa: E501


def export_golden(name, out, **options):
    return converters.convert(s.GOLDENS / name / "checkpoint", out, **s.golden_options(name), **options)


@pytest.mark.parametrize("name", DECODERS)
def test_transformers_loads_every_decoder_split(name, out):
    export_golden(name, out, tp=2, max_shard_size="60kB")
    assert s.logit_error(out, s.GOLDENS / name / "golden.npz") < 2e-5
    assert "cover every tensor" in str(converters.verify(out, source=s.GOLDENS / name / "checkpoint"))


def test_two_processes_compute_the_golden_logits(tmp_path):
    names = ["maxtext-llama3.1-scanned", "gemma2-flat", "maxtext-mixtral-scanned"]
    for name in names:
        export_golden(name, tmp_path / name, tp=2)
        (tmp_path / f"{name}.npz").symlink_to(s.GOLDENS / name / "golden.npz")
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", ONE_RANK, tmp_path, rank, *names],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
    for name in names:
        assert s.error(np.load(tmp_path / f"{name}-1.npy"), np.load(tmp_path / f"{name}.npz")["logits"]) < 2e-5


def test_pytorch_ranks_hold_the_same_pieces(out):
    s.succeed(*LLAMA, out / "safetensors", "--tp=2")
    s.succeed(*LLAMA, out / "pytorch", "--tp=2", "--format=pytorch")
    for rank in range(2):
        state = torch.load(out / f"pytorch/pytorch_model-rank-{rank:05}.bin", weights_only=True)
        s.assert_same(state, s.load(out / "safetensors", f"shard-{rank + 1:05}-*"))


def forward_as_vllm(ranks, config, ids):
    """Each rank works on its own tensors alone; sums stand for the all-reduces."""
    head, rows = config["head_dim"], len(ranks[0]["lm_head.weight"])
    heads, kv_heads = config["num_attention_heads"] // len(ranks), max(1, config["num_key_value_heads"] // len(ranks))
    angles = torch.arange(ids.shape[1])[:, None] * config["rope_theta"] ** (-torch.arange(0, head, 2) / head)

    def norm(x, weight):
        return functional.rms_norm(x, weight.shape, weight, config["rms_norm_eps"])

    def rotate(x):
        low, high = x.chunk(2, -1)
        return torch.cat([low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], -1)

    def attention(x, w):
        fused = (norm(x, w["input_layernorm.weight"]) @ w["self_attn.qkv_proj.weight"].T).unflatten(-1, (-1, head))
        q, k, v = fused.transpose(1, 2).split([heads, kv_heads, kv_heads], 1)
        mixed = functional.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2) @ w["self_attn.o_proj.weight"].T

    def gated(x, gate_up, down):
        gate, up = (x @ gate_up.T).chunk(2, -1)
        return (functional.silu(gate) * up) @ down.T

    def mlp(x, w):
        x = norm(x, w["post_attention_layernorm.weight"])
        if "mlp.down_proj.weight" in w:
            return gated(x, w["mlp.gate_up_proj.weight"], w["mlp.down_proj.weight"])
        scores, chosen = (x @ w["block_sparse_moe.gate.weight"].T).topk(config["num_experts_per_tok"])
        experts = zip(*(w[f"block_sparse_moe.experts.routed_experts.{n}_weight"] for n in ("w13", "w2")), strict=True)
        return sum(
            (scores.softmax(-1) * (chosen == e)).sum(-1, True) * gated(x, *pair) for e, pair in enumerate(experts)
        )

    x = sum(w["model.embed_tokens.weight"][ids % rows] * (ids // rows == r)[..., None] for r, w in enumerate(ranks))
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}."
        local = [{name.removeprefix(prefix): tensor for name, tensor in w.items()} for w in ranks]
        assert all(w[f"self_attn.attn._{kind}_scale"] == 1 for w in local for kind in ("q", "k", "v", "prob"))
        x = x + sum(attention(x, w) for w in local)
        x = x + sum(mlp(x, w) for w in local)
    logits = torch.cat([norm(x, w["model.norm.weight"]) @ w["lm_head.weight"].T for w in ranks], -1)
    assert logits.shape[-1] % 64 == 0
    assert not logits[..., config["vocab_size"] :].any()
    return logits[..., : config["vocab_size"]]


@pytest.mark.parametrize(("name", "size"), [("llama", 1), ("llama", 2), ("llama", 4), ("maxtext-mixtral-scanned", 2)])
def test_vllm_ranks_compute_the_model(name, size, out):
    if name == "llama":
        report = converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG, tp=size, tp_layout="vllm")
    else:
        report = export_golden(name, out, tp=size, tp_layout="vllm")
    known = np.load(s.LLAMA / "logits.npz" if name == "llama" else s.GOLDENS / name / "golden.npz")
    ranks = [s.load(out, f"model-rank-{rank}-part-*") for rank in range(size)]
    logits = forward_as_vllm(ranks, s.read_json(out / "config.json"), torch.tensor(known["input_ids"]))
    assert s.error(logits, known["logits"]) < 2e-5
    assert "GPU kernels were not run" in " ".join(report.notices)
    assert s.read_json(out / "conversion.json")["tensor_parallel"] == {"size": size, "layout": "vllm"}
    converters.verify(out)


@pytest.mark.parametrize(
    ("name", "kept"), [("gemma3-nested", "lm_head.weight"), ("gemma2-flat", "model.embed_tokens.weight")]
)
def test_vllm_keeps_one_name_of_a_tied_pair(name, kept, out):
    export_golden(name, out, tp=2, tp_layout="vllm")
    assert {"lm_head.weight", "model.embed_tokens.weight"} & s.load(out).keys() == {kept}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tp=4"], "Sizes that do: 1, 2.\n  - num_key_value_heads is 2"),
        (["--tp=3", "--tp-layout=vllm"], "Sizes that do: 1, 2, 4."),
        (["--tp=2", "--tp-layout=vllm", "--format=pytorch"], "only safetensors"),
        (["--tp=2", "--tp-layout=vllm", "--mapping=raw"], "does not say how vllm"),
        (["--tp=2", "--mapping=raw", "--tp-axis=model"], "no mesh axis 'model'.*dp, tp"),
        (["--tp=2", "--mapping=raw", "--tp-axis=dp"], "No exported array was sharded"),
        (["--tp=auto"], "--gpu-memory"),
        (["--tp=auto", "--gpu-memory=10kB"], "largest valid one, 2"),
    ],
)
def test_what_cannot_be_split_is_refused_before_any_work(flags, message, tmp_path):
    s.fail(2, [*LLAMA, tmp_path / "out", *flags], message)
    assert not list(tmp_path.iterdir())


def test_generic_mappings_follow_the_saved_sharding(tmp_path, out):
    kernel, table = s.normal(4, 6), s.normal(8, 3)
    arrays = {
        "dense.kernel": s.shard(kernel, "data", "model", data=2, model=2),
        "table": s.shard(table, ("data", "model"), data=2, model=2),
        "bias": s.shard(s.normal(6), "data", data=2, model=2),
    }
    converters.convert(s.save(tmp_path / "ckpt", arrays), out, tp=2, tp_axis="model")
    s.assert_same(s.load(out, "shard-00002-*"), {"dense.weight": kernel.T[3:], "table": table[4:], "bias": s.normal(6)})


def test_auto_takes_the_smallest_size_that_leaves_headroom(out):
    whole = converters.plan(s.LLAMA_RUN, config=s.LLAMA_CONFIG).nbytes
    assert converters.plan(s.LLAMA_RUN, config=s.LLAMA_CONFIG, tp="auto", gpu_memory=2 * whole).tp is None
    result = s.succeed(*LLAMA, out, "--tp=auto", f"--gpu-memory={whole}", "--dry-run")
    assert "chose 2" in result.stderr
    assert "20% of" in result.stderr
    assert "Per rank: " in result.stdout
