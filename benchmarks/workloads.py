"""Writes a checkpoint with the library that training would use: workloads.py NAME FOLDER."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

RANDOM = np.random.default_rng(0)


def weights(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32) * np.float32(0.02)


def dense_layers() -> Iterator[tuple[str, np.ndarray]]:
    """1.07 GB, one array of it larger than the memory cap."""
    yield from ((f"dense_{index}", weights(2048, 4096)) for index in range(16))
    yield "head", weights(4096, 32768)


def llama(folder: Path) -> None:
    """1.1B parameters in bfloat16, with stacked layers, sharded over 8 devices."""
    import jax
    import orbax.checkpoint as ocp

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("tp",))

    def sharded(dim: int, *shape: int) -> dict[str, Any]:
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*[None] * dim, "tp"))
        return {"value": jax.device_put(weights(*shape).astype(jax.numpy.bfloat16), sharding)}

    def linear(dim: int, inputs: int, outputs: int) -> dict[str, Any]:
        return {"kernel": sharded(dim, 16, inputs, outputs)}

    attention = {"q_proj": linear(1, 2048, 2048), "k_proj": linear(1, 2048, 512), "v_proj": linear(1, 2048, 512)}
    layers = {
        "self_attn": attention | {"o_proj": linear(0, 2048, 2048)},
        "mlp": {
            "gate_proj": linear(1, 2048, 8192),
            "up_proj": linear(1, 2048, 8192),
            "down_proj": linear(0, 8192, 2048),
        },
        "input_layernorm": {"weight": sharded(0, 16, 2048)},
        "post_attention_layernorm": {"weight": sharded(0, 16, 2048)},
    }
    tree = {
        "embed_tokens": {"embedding": sharded(1, 32000, 2048)},
        "layers": layers,
        "norm": {"weight": sharded(0, 2048)},
        "lm_head": {"kernel": sharded(0, 2048, 32000)},
    }
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(folder, tree)


def lora(folder: Path) -> None:
    """Factors of rank 16 for every linear layer of the Llama, as nnx.LoRA saves them alone."""
    import orbax.checkpoint as ocp

    def factors(inputs: int, outputs: int, *layers: int) -> dict[str, Any]:
        return {"lora_a": {"value": weights(*layers, inputs, 16)}, "lora_b": {"value": weights(*layers, 16, outputs)}}

    attention = {"q_proj": (2048, 2048), "k_proj": (2048, 512), "v_proj": (2048, 512), "o_proj": (2048, 2048)}
    mlp = {"gate_proj": (2048, 8192), "up_proj": (2048, 8192), "down_proj": (8192, 2048)}
    layers = {
        "self_attn": {name: factors(*shape, 16) for name, shape in attention.items()},
        "mlp": {name: factors(*shape, 16) for name, shape in mlp.items()},
    }
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(folder, {"layers": layers, "lm_head": factors(2048, 32000)})


def hugging_face(folder: Path) -> None:
    """A Llama of 2.1B parameters in bfloat16, as transformers names it, in one file for each layer."""
    import ml_dtypes
    from safetensors.numpy import save_file

    width, mlp, vocabulary, layers = 2048, 8192, 32000, 32
    # Drawing 2 billion numbers would take longer than the benchmark, so each tensor is a window on the same ones.
    pool = weights(2 * vocabulary * width).astype(ml_dtypes.bfloat16)

    def drawn(shape: tuple[int, ...]) -> np.ndarray:
        start = RANDOM.integers(vocabulary * width)
        return pool[start : start + np.prod(shape)].reshape(shape)

    attention = {"q": (width, width), "k": (512, width), "v": (512, width), "o": (width, width)}
    layer = {f"self_attn.{name}_proj": shape for name, shape in attention.items()}
    layer |= {"mlp.gate_proj": (mlp, width), "mlp.up_proj": (mlp, width), "mlp.down_proj": (width, mlp)}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    files = [{f"model.layers.{index}.{name}": shape for name, shape in layer.items()} for index in range(layers)]
    files.append({"model.embed_tokens": (vocabulary, width), "model.norm": (width,), "lm_head": (vocabulary, width)})

    folder.mkdir()
    weight_map = {}
    for number, shapes in enumerate(files):
        tensors = {f"{name}.weight": drawn(shape) for name, shape in shapes.items()}
        save_file(tensors, folder / f"model-{number}.safetensors")
        weight_map |= dict.fromkeys(tensors, f"model-{number}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    config = {"model_type": "llama", "num_hidden_layers": layers, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"rope_theta": 500000, "rms_norm_eps": 1e-5, "max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps(config))


def steps(folder: Path) -> None:
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(
        folder, options=ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
    ) as manager:
        for step in range(500):
            params = {f"Dense_{index}": {"kernel": weights(64, 64), "bias": weights(64)} for index in range(4)}
            manager.save(step, args=ocp.args.StandardSave({"params": params, "step": step}))


def flax(folder: Path) -> None:
    from flax import serialization

    folder.mkdir()
    tree = {"params": {name: {"kernel": kernel} for name, kernel in dense_layers()}}
    (folder / "flax_model.msgpack").write_bytes(serialization.msgpack_serialize(tree))


def noise(folder: Path, chunk_bytes: int) -> None:
    """256 MiB in zarr 3 that do not compress, so that as many bytes are stored as are exported."""
    import orbax.checkpoint as ocp

    tree = {"noise": RANDOM.integers(0, 256, (1 << 14, 1 << 14), np.uint8)}
    arguments = ocp.args.PyTreeSave(tree, save_args={"noise": ocp.SaveArgs(chunk_byte_size=chunk_bytes)})
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True)).save(folder, args=arguments)


def with_tokenizer(folder: Path) -> None:
    """A Llama of 1.2 GB in bfloat16. It has SmolLM2's tokenizer, since llama.cpp's converter takes only known ones."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 7, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def tensorflow(folder: Path) -> None:
    import tensorflow as tf

    layers = {name: tf.train.Checkpoint(kernel=tf.Variable(kernel)) for name, kernel in dense_layers()}
    tf.train.Checkpoint(**layers).write(str(folder / "ckpt"))


if __name__ == "__main__":
    writers = {"llama": llama, "lora": lora, "steps": steps, "flax": flax, "tensorflow": tensorflow, "noise": noise}
    writers["hugging_face"] = hugging_face
    writers["with_tokenizer"] = with_tokenizer
    writers[sys.argv[1]](Path(sys.argv[2]), *map(int, sys.argv[3:]))
