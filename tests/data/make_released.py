"""Writes released/: batches exported by version 0.1.0. Its one argument is that version's `convert` program."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import flax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax.training.dynamic_scale import DynamicScale
from flax.training.train_state import TrainState

DATA = Path(__file__).resolve().parent
RELEASED = DATA / "released"

params = {"fc": {"kernel": np.arange(15, dtype=np.float32).reshape(3, 5), "bias": np.arange(5, dtype=np.float32)}}
state = {"state": TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1)), "dynamic_scale": DynamicScale()}
ocp.PyTreeCheckpointer().save(RELEASED / "replicated", flax.jax_utils.replicate(state), force=True)
(RELEASED / "replicated/commit_success.txt").write_text("")  # It would name the folder in which it was saved.

for name, (source, *options) in json.loads((RELEASED / "batches.json").read_text()).items():
    shutil.rmtree(RELEASED / "exports" / name, ignore_errors=True)
    command = [sys.argv[1], "batch", source, f"exports/{name}/{{step}}", *options]
    subprocess.run(command, cwd=RELEASED, check=True)

# The router has a name that vLLM refuses.
experts = "../goldens/maxtext-qwen3-moe-scanned"
options = [
    "--mapping=maxtext-qwen3-moe",
    f"--config={experts}/config.json",
    "--tp=2",
    "--tp-layout=vllm",
    "--dtype=bf16",
]
command = [sys.argv[1], "orbax2hf", f"{experts}/checkpoint", "corrected", "--overwrite", *options]
subprocess.run(command, cwd=RELEASED, check=True)
