"""Trains a tiny GPT in Flax NNX for a few steps, and saves its checkpoint and an example for --like.

    python examples/minigpt/train.py out/minigpt
    convert export out/minigpt/checkpoint out/minigpt/torch \\
        --like examples/minigpt/twin.py:MiniGPT --example out/minigpt/example.npz
"""

import os
import sys
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx

LAYERS, WIDTH, HEADS, POSITIONS, VOCABULARY = 6, 24, 3, 16, 50
STEPS = 20


class Embedding(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.token_emb = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.pos_emb = nnx.Embed(POSITIONS, WIDTH, rngs=rngs)

    def __call__(self, ids: jax.Array) -> jax.Array:
        return self.token_emb(ids) + self.pos_emb(np.arange(ids.shape[1]))


class Block(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.attention(x, mask=nnx.make_causal_mask(x[..., 0]))


class MiniGPT(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.embedding = Embedding(rngs)
        self.transformer_blocks = nnx.List([Block(rngs) for _ in range(LAYERS)])
        self.output_layer = nnx.Linear(WIDTH, VOCABULARY, use_bias=False, rngs=rngs)

    def __call__(self, ids: jax.Array) -> jax.Array:
        x = self.embedding(ids)
        for block in self.transformer_blocks:
            x = block(x)
        return self.output_layer(x)


@nnx.jit
def train_step(model: MiniGPT, optimizer: nnx.Optimizer, ids: jax.Array) -> None:
    def loss(model: MiniGPT) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(ids[:, :-1]), ids[:, 1:]).mean()

    optimizer.update(model, nnx.grad(loss)(model))


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    model = MiniGPT(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
    for _ in range(STEPS):
        counting = (random.integers(VOCABULARY, size=(8, 1)) + np.arange(POSITIONS)) % VOCABULARY
        train_step(model, optimizer, counting)

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", nnx.state(model), force=True)

    ids = random.integers(VOCABULARY, size=(2, POSITIONS))
    with jax.default_matmul_precision("highest"):
        np.savez(folder / "example.npz", ids=ids, output=model(ids))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
