"""Writes examples/tiny-llama: a random Llama, saved by Orbax from 8 devices, with the logits that it computes."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

LAYERS, WIDTH, MLP, HEADS, KV_HEADS, HEAD, VOCABULARY = 3, 40, 56, 4, 2, 8, 96
CONFIG = {"num_attention_heads": HEADS, "rope_theta": 10000.0, "rms_norm_eps": 1e-5, "max_position_embeddings": 128}
RANDOM = np.random.default_rng(0)
MESH = jax.sharding.Mesh(np.array(jax.devices()).reshape(1, 8), ("dp", "tp"))


def variable(*shape: int, mean: float = 0.0) -> dict[str, jax.Array]:
    spec = jax.sharding.PartitionSpec(*[None] * (len(shape) - 1), "tp")
    values = RANDOM.normal(mean, 0.2, shape).astype(np.float32)
    return {"value": jax.device_put(values, jax.sharding.NamedSharding(MESH, spec))}


def initial_state() -> dict[str, Any]:
    def linear(inputs: int, outputs: int) -> dict[str, Any]:
        return {"kernel": variable(LAYERS, inputs, outputs)}

    return {
        "embed_tokens": {"embedding": variable(VOCABULARY, WIDTH)},
        "layers": {
            "input_layernorm": {"weight": variable(LAYERS, WIDTH, mean=1)},
            "self_attn": {
                "q_proj": linear(WIDTH, HEADS * HEAD),
                "k_proj": linear(WIDTH, KV_HEADS * HEAD),
                "v_proj": linear(WIDTH, KV_HEADS * HEAD),
                "o_proj": linear(HEADS * HEAD, WIDTH),
            },
            "post_attention_layernorm": {"weight": variable(LAYERS, WIDTH, mean=1)},
            "mlp": {"gate_proj": linear(WIDTH, MLP), "up_proj": linear(WIDTH, MLP), "down_proj": linear(MLP, WIDTH)},
        },
        "norm": {"weight": variable(WIDTH, mean=1)},
        "lm_head": {"kernel": variable(WIDTH, VOCABULARY)},
    }


def norm(x: Any, module: dict[str, Any]) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + CONFIG["rms_norm_eps"]) * module["weight"]["value"]


def project(x: Any, module: dict[str, Any]) -> Any:
    return x @ module["kernel"]["value"]


def rotate(x: Any) -> Any:
    angles = np.arange(x.shape[1])[:, None, None] * CONFIG["rope_theta"] ** (-np.arange(0, HEAD, 2) / HEAD)
    low, high = jnp.split(x, 2, -1)
    return jnp.concatenate(
        [low * np.cos(angles) - high * np.sin(angles), high * np.cos(angles) + low * np.sin(angles)], -1
    )


def block(x: Any, layer: dict[str, Any]) -> tuple[Any, None]:
    attention, mlp, y = layer["self_attn"], layer["mlp"], norm(x, layer["input_layernorm"])
    q, k, v = (project(y, attention[f"{name}_proj"]).reshape(*x.shape[:2], -1, HEAD) for name in "qkv")
    mixed = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
    x += project(mixed.reshape(*x.shape[:2], -1), attention["o_proj"])
    y = norm(x, layer["post_attention_layernorm"])
    return x + project(jax.nn.silu(project(y, mlp["gate_proj"])) * project(y, mlp["up_proj"]), mlp["down_proj"]), None


def forward(state: dict[str, Any], ids: np.ndarray) -> Any:
    x, _ = jax.lax.scan(block, state["embed_tokens"]["embedding"]["value"][ids], state["layers"])
    return project(norm(x, state["norm"]), state["lm_head"])


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / "tiny-llama"
    shutil.rmtree(folder, ignore_errors=True)
    state, ids = initial_state(), RANDOM.integers(VOCABULARY, size=(2, 12))
    with ocp.CheckpointManager(folder / "run") as manager:
        manager.save(1000, args=ocp.args.StandardSave(state))
    for marker in folder.rglob("commit_success.txt"):
        marker.unlink()  # It holds this folder's absolute path.
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")
    np.savez(folder / "logits.npz", input_ids=ids, logits=forward(jax.device_get(state), ids))
