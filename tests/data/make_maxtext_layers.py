"""Writes a checkpoint of random weights, and MaxText's logits for it: make_maxtext_layers.py FOLDER...

Each folder has the run's settings as run.yml. It needs maxtext==0.2.7, and `python -P`, since MaxText would take the
folder beside this file for TensorFlow.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import maxtext
import numpy as np
import orbax.checkpoint as ocp
import yaml
from flax import nnx
from flax.traverse_util import unflatten_dict
from maxtext.configs import pyconfig
from maxtext.models import models
from maxtext.utils import maxtext_utils

BASE = Path(maxtext.__file__).parent / "configs/base.yml"
OFFLINE = {"skip_jax_distributed_system": True, "enable_checkpointing": False, "log_config": False}
# Where MaxText's importer saves each type of variable.
COLLECTIONS = {"Param": "params", "MoEBiasVar": "MoEBiasVar"}


def randomize(model, random):
    """Gives the new weights by their paths. bfloat16 holds them exactly, as MaxText casts a tied head to it."""
    weights = {}
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        if collection := COLLECTIONS.get(type(variable).__name__):
            centre = np.asarray(variable[...]) if path[-1] == "scale" else 0
            values = random.normal(centre, 0.15, variable[...].shape).astype(jnp.bfloat16).astype(np.float32)
            variable[...] = jnp.asarray(values)
            weights["params", collection, *map(str, path)] = values
    return weights


def write(folder):
    settings = yaml.safe_load((folder / "run.yml").read_text())
    config = pyconfig.initialize(["", str(BASE)], **settings, **OFFLINE)
    random = np.random.default_rng(0)
    ids = random.integers(3, config.vocab_size, (2, config.max_target_length))
    positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    with jax.sharding.Mesh(maxtext_utils.create_device_mesh(config), config.mesh_axes) as mesh:
        model = models.Transformer(config, mesh, None, model_mode="train", rngs=nnx.Rngs(0, params=1, dropout=2))
        weights = randomize(model, random)
        forward = nnx.jit(lambda model, *inputs: model(*inputs, enable_dropout=False))
        logits = forward(model, ids, positions, np.ones_like(ids))
    ocp.PyTreeCheckpointer().save(folder / "checkpoint", unflatten_dict(weights), force=True)
    np.savez(folder / "golden.npz", input_ids=ids, logits=np.asarray(logits))


for name in sys.argv[1:]:
    write(Path(name).resolve())
