"""Makes the golden of a family: a tiny random model saved by its own training code, and the logits that it computes.

    python make_golden.py FOLDER

To use it for your family, replace Model with your training code's class, and CONFIG with what shapes cannot show.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import flax
import flax.linen as nn
import jax
import numpy as np
import orbax.checkpoint as ocp

MAPPING = "linen-gpt2"
# No two sizes are equal, so that a wrong axis changes a shape.
LAYERS, WIDTH, HEADS, MLP, POSITIONS, VOCABULARY = 3, 20, 4, 28, 16, 44
CONFIG = {"layer_norm_epsilon": 1e-6}


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        attention = nn.MultiHeadDotProductAttention(HEADS, name="attention")
        x += attention(nn.LayerNorm(name="norm_1")(x), mask=nn.make_causal_mask(x[..., 0]))
        hidden = nn.Dense(MLP, name="up")(nn.LayerNorm(name="norm_2")(x))
        return x + nn.Dense(WIDTH, name="down")(nn.gelu(hidden))


class Model(nn.Module):
    @nn.compact
    def __call__(self, ids: np.ndarray) -> jax.Array:
        tokens = nn.Embed(VOCABULARY, WIDTH, name="tokens")
        x = tokens(ids) + nn.Embed(POSITIONS, WIDTH, name="positions")(np.arange(ids.shape[1]))
        for layer in range(LAYERS):
            x = Block(name=f"block_{layer}")(x)
        return tokens.attend(nn.LayerNorm(name="final_norm")(x))


def randomised(variables: Any, random: np.random.Generator) -> Any:
    """Fresh biases are 0 and fresh scales are 1, which would hide a rule that swaps or drops them."""
    return jax.tree.map(lambda array: random.normal(0, 0.3, array.shape).astype(np.float32), variables)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    ids = random.integers(VOCABULARY, size=(2, 12))
    variables = randomised(Model().init(jax.random.key(0), ids), random)
    with jax.default_matmul_precision("highest"):
        logits = Model().apply(variables, ids)

    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder / "checkpoint", ignore_errors=True)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", variables)
    (folder / "checkpoint/commit_success.txt").unlink(missing_ok=True)  # It holds this folder's absolute path.
    np.savez(folder / "golden.npz", input_ids=ids, logits=np.asarray(logits, np.float32))
    case = {"mapping": MAPPING, "output": "logits", "made_with": f"Flax {flax.__version__}"}
    for name, content in (("config.json", CONFIG), ("case.json", case)):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
