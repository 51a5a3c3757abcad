"""Trains a tiny flow-matching model in Flax Linen, and saves its whole TrainState and an example for --like.

    python examples/train-state/train.py out/flow
    convert export out/flow/run out/flow/torch \\
        --like examples/train-state/twin.py:Flow --example out/flow/example.npz
"""

import os
import sys
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import flax.linen as nn
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax.training import train_state

LAYERS, WIDTH, HEADS, MLP, FEATURES = 2, 16, 2, 40, 3
STEPS = 20


class LayerNormβ(nn.LayerNorm):
    """Linen names a layer after its class, so this letter ends up in the checkpoint."""


class MHA(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def heads(name: str) -> jax.Array:
            return nn.Dense(WIDTH, use_bias=False, name=name)(x).reshape(*x.shape[:2], HEADS, -1)

        mixed = nn.dot_product_attention(heads("q_proj"), heads("k_proj"), heads("v_proj"))
        return nn.Dense(WIDTH, use_bias=False, name="out_proj")(mixed.reshape(x.shape))


class AttentionBlock(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x += MHA()(LayerNormβ()(x))
        hidden = nn.Dense(MLP)(LayerNormβ()(x))
        return x + nn.Dense(WIDTH)(nn.gelu(hidden))


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(LAYERS):
            x = AttentionBlock()(x)
        return x


class Flow(nn.Module):
    """The velocity of each point of a set, at a time between noise and data."""

    @nn.compact
    def __call__(self, points: jax.Array, time: jax.Array) -> jax.Array:
        x = nn.Dense(WIDTH, name="in_proj")(points) + nn.Dense(WIDTH, name="time_proj")(time[:, None, None])
        x = Encoder(name="isocoder")(x)
        return nn.Dense(FEATURES, name="out_proj")(LayerNormβ(name="ln")(x))


class TrainState(train_state.TrainState):
    rng: jax.Array


@jax.jit
def train_step(state: TrainState, data: jax.Array) -> TrainState:
    rng, noise_rng, time_rng = jax.random.split(state.rng, 3)
    noise, time = jax.random.normal(noise_rng, data.shape), jax.random.uniform(time_rng, data.shape[:1])
    points = noise + time[:, None, None] * (data - noise)

    def loss(params: Any) -> jax.Array:
        return optax.l2_loss(state.apply_fn({"params": params}, points, time), data - noise).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params), rng=rng)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    points, time = random.standard_normal((4, 10, FEATURES), np.float32), random.random(4, np.float32)
    state = TrainState.create(
        apply_fn=Flow().apply,
        params=jax.jit(Flow().init)(jax.random.key(0), points, time)["params"],
        tx=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2)),
        rng=jax.random.PRNGKey(1),
    )
    for _ in range(STEPS):
        state = train_step(state, np.sign(random.standard_normal(points.shape, np.float32)))

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / f"run/checkpoint_{STEPS}", state, force=True)

    with jax.default_matmul_precision("highest"):
        output = jax.jit(state.apply_fn)({"params": state.params}, points, time)
    np.savez(folder / "example.npz", points=points, time=time, output=output)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
