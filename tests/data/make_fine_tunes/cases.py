"""What the scripts in this folder share. Each writes the cases of one library into tests/data/fine-tunes.

They need Python 3.12, with google-tunix, qwix, gemma, tensorflow-cpu and sentencepiece==0.2.1.
"""

import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path

# Set before any library is imported, so that none looks for a cloud's metadata service or reports usage.
os.environ.update(
    JAX_PLATFORMS="cpu",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    GCE_METADATA_ROOT="127.0.0.1:1",
)

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

DATA = Path(__file__).resolve().parent.parent
RANDOM = np.random.default_rng(0)
SIZES = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 6,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-6,
}
GEMMA = SIZES | {"tie_word_embeddings": True, "query_pre_attn_scalar": 6, "sliding_window": 5}
GEMMA2 = GEMMA | {
    "model_type": "gemma2",
    "architectures": ["Gemma2ForCausalLM"],
    "rope_theta": 10000.0,
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
}
GEMMA3 = GEMMA | {
    "model_type": "gemma3_text",
    "architectures": ["Gemma3ForCausalLM"],
    "rope_theta": 1000000.0,
    "rope_local_base_freq": 10000.0,
}
LLAMA = SIZES | {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "tie_word_embeddings": False,
    "rope_theta": 1000000.0,
}
INPUT_IDS = RANDOM.integers(SIZES["vocab_size"], size=(2, 9))


def normal(*shape):
    return RANDOM.normal(0, 0.25, shape).astype(np.float32)


def random_like(tree):
    """Libraries start the factor B at zero, with which a dropped adapter would go unnoticed."""
    return jax.tree.map(lambda array: jax.numpy.asarray(normal(*array.shape)), tree)


def randomise(model, kind=nnx.Param):
    nnx.update(model, random_like(nnx.state(model, kind)))


def new_folder(name, kind="fine-tunes"):
    folder = DATA / kind / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def save(path, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2) + "\n")


def describe(folder, *, mapping, libraries, about, lora=True, flags=(), command="orbax2hf", **more):
    """Writes case.json. `flags` is what the command needs besides --lora."""
    made_with = ", ".join(f"{library} {version(library)}" for library in libraries)
    case = {"command": command, "mapping": mapping, "lora": lora, "flags": list(flags)}
    write_json(folder / "case.json", case | more | {"made_with": made_with, "about": about})
    for marker in folder.rglob("commit_success.txt"):
        marker.unlink()  # It holds this folder's absolute path.
    print("wrote", folder.name)


def finish_language_model(folder, config, logits, lora=True, **case):
    write_json(folder / "config.json", config)
    np.savez(folder / "golden.npz", input_ids=INPUT_IDS, logits=np.asarray(logits, np.float32))
    describe(folder, model_class="AutoModelForCausalLM", output="logits", lora=lora, peft=lora, **case)


def finish_plain_model(folder, inputs, output, output_when_merged, **case):
    """No transformers class runs a plain model, so `merged` holds weights that give the same output without factors."""
    np.testing.assert_allclose(output_when_merged, output, atol=2e-5)
    np.savez(folder / "golden.npz", **inputs, output=np.asarray(output))
    describe(folder, peft=False, **case)
