"""MaxText's own LoRA on routed experts and norms. It needs maxtext==0.2.7, in an environment of its own."""

from pathlib import Path

import cases
import jax
import maxtext
import numpy as np
import yaml
from flax import nnx
from maxtext.configs import pyconfig
from maxtext.models import models
from maxtext.utils import lora_utils, maxtext_utils

BASE = Path(maxtext.__file__).parent / "configs/base.yml"
OFFLINE = {"skip_jax_distributed_system": True, "enable_checkpointing": False, "log_config": False}
# The experts are square, as in the published models, so that shapes do not show their input axis.
SETTINGS = {
    "model_name": "gpt-oss-20b",
    "override_model_config": True,
    "scan_layers": True,
    "base_emb_dim": 12,
    "base_mlp_dim": 12,
    "base_moe_mlp_dim": 12,
    "base_num_query_heads": 4,
    "base_num_kv_heads": 2,
    "head_dim": 8,
    "base_num_decoder_layers": 4,
    "vocab_size": cases.SIZES["vocab_size"],
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "sliding_window_size": 5,
    "max_target_length": cases.INPUT_IDS.shape[1],
    "max_prefill_predict_length": 4,
    "per_device_batch_size": 2,
    "dtype": "float32",
    "weight_dtype": "float32",
    "matmul_precision": "highest",
    "attention": "dot_product",
    "dataset_type": "synthetic",
    "sparse_matmul": False,
    "megablox": False,
}
LORA = {"enable_lora": True, "lora_rank": 2, "lora_alpha": 5.0, "lora_module_path": ".*(GptOssMlp|layer_norm)"}

folder = cases.new_folder("maxtext-gpt-oss-experts")
config = pyconfig.initialize(["", str(BASE)], **SETTINGS, **OFFLINE, lora=LORA)
ids = cases.INPUT_IDS
positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
with jax.sharding.Mesh(maxtext_utils.create_device_mesh(config), config.mesh_axes) as mesh:
    model = models.Transformer(config, mesh, None, model_mode="train", rngs=nnx.Rngs(0, params=1, dropout=2))
    model = lora_utils.apply_lora_to_model(model, mesh, config)
    cases.randomise(model)
    forward = nnx.jit(lambda model, *inputs: model(*inputs, enable_dropout=False))
    logits = forward(model, ids, positions, np.ones_like(ids))
factors, weights = nnx.state(model, nnx.LoRAParam, nnx.Param)
cases.save(folder / "checkpoint", factors)
cases.save(folder / "base", weights)
(folder / "run.yml").write_text(yaml.safe_dump(SETTINGS, sort_keys=False))
np.savez(folder / "golden.npz", input_ids=ids, logits=np.asarray(logits))
cases.describe(
    folder,
    mapping="maxtext-gpt-oss",
    flags=["--lora-alpha", "5", "--base", "base"],
    peft=False,
    libraries=["maxtext", "qwix", "orbax-checkpoint"],
    about="Rank 2 on square routed experts and on norms, with two layers in each stack; saved alone",
)
