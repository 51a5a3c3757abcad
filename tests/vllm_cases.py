"""The exports that consumers/test_vllm.py gives to vLLM. layouts/test_vllm_classes.py checks that none is missing."""

import json
import lzma
from functools import partial

import safetensors.numpy
import support as s
from published import tiny_folder

import converters

OPTIONS = {
    "mixtral": {"num_local_experts": 3},
    "qwen3_moe": {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
_TYPES = ["llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma", "gemma3_text", "olmo3"]
# Hugging Face folders, each as its model_type and what differs in its config.
FOLDERS = {
    **{model_type: (model_type, {"tie_word_embeddings": False}) for model_type in _TYPES},
    **{f"{model_type}, tied": (model_type, {"tie_word_embeddings": True}) for model_type in [*_TYPES, "gemma2"]},
    "llama, biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama, one KV head": ("llama", {"num_key_value_heads": 1, "attention_bias": True}),
    "llama, no padding": ("llama", {"num_key_value_heads": 4, "vocab_size": 128}),
    "olmo3, biases": ("olmo3", {"attention_bias": True}),
    "gemma, biases": ("gemma", {"attention_bias": True}),
    "gemma2, biases": ("gemma2", {"attention_bias": True}),
    "gemma3_text, biases": ("gemma3_text", {"attention_bias": True}),
}


def folder_of(case, folder):
    """It has two KV heads, and a vocabulary so short of 128 that the last of four ranks holds only padding."""
    model_type, changes = FOLDERS[case]
    return tiny_folder(folder, model_type, **{"vocab_size": 90} | OPTIONS.get(model_type, {}) | changes)


def _golden(name, _):
    return s.GOLDENS / name / "checkpoint", {"config": s.GOLDENS / name / "config.json"}


def _maxtext_gemma(scratch):
    folder = s.DATA / "maxtext-weights/gemma"
    arrays = safetensors.numpy.load(lzma.decompress((folder / "weights.safetensors.xz").read_bytes()))
    return s.save(scratch / "checkpoint", arrays), {"config": folder / "config.json"}


def _nnx_llama(_):
    return s.LLAMA_RUN, {"config": s.LLAMA_CONFIG}


def _maxtext_qwen2(scratch):
    converters.convert(s.GOLDENS / "tunix-qwen2/checkpoint", scratch / "model", **s.golden_options("tunix-qwen2"))
    return _reversed("maxtext-qwen2", scratch)


def _maxtext_olmo3(scratch):
    """The stored checkpoint of this family has three KV heads, which two ranks cannot divide."""
    tiny_folder(scratch / "model", "olmo3", num_hidden_layers=4)
    return _reversed("maxtext-olmo3", scratch)


def _reversed(mapping, scratch):
    s.succeed("hf2orbax", scratch / "model", scratch / "checkpoint", "--mapping", mapping)
    return scratch / "checkpoint", {"config": scratch / "model/config.json"}


# For each family, a function that takes a scratch folder and gives a training checkpoint and its options.
TRAINED = {
    "nnx-llama": _nnx_llama,
    "gemma2": partial(_golden, "gemma2-flat"),
    "gemma3": partial(_golden, "gemma3-nested"),
    "maxtext-gemma": _maxtext_gemma,
    "maxtext-gemma2": partial(_golden, "maxtext-gemma2-scanned"),
    "maxtext-gemma3": partial(_golden, "maxtext-gemma3-scanned"),
    "maxtext-llama": partial(_golden, "maxtext-llama-scanned"),
    "maxtext-llama3.1": partial(_golden, "maxtext-llama3.1-scanned"),
    "maxtext-mistral": partial(_golden, "maxtext-mistral-scanned"),
    "maxtext-mixtral": partial(_golden, "maxtext-mixtral-scanned"),
    "maxtext-olmo3": _maxtext_olmo3,
    "maxtext-qwen2": _maxtext_qwen2,
    "maxtext-qwen3": partial(_golden, "maxtext-qwen3-scanned-tied"),
    "maxtext-qwen3-moe": partial(_golden, "maxtext-qwen3-moe-scanned"),
    "tunix-gemma2": partial(_golden, "tunix-gemma2"),
    "tunix-gemma3": partial(_golden, "tunix-gemma3"),
    "tunix-llama3": partial(_golden, "tunix-llama3"),
    "tunix-qwen2": partial(_golden, "tunix-qwen2"),
    "tunix-qwen3": partial(_golden, "tunix-qwen3"),
}

# For each projection of the tiny Llama's attention, its bias's length and the rest of its rule.
_BIASES = {
    "q": (32, "axes: (h hd) -> (h hd), tp: h"),
    "k": (16, "axes: (g hd) -> (g hd), tp: g"),
    "v": (16, "axes: (g hd) -> (g hd), tp: g"),
    "o": (40, "axes: d -> d"),
}


def bias_rule(letter):
    name = f"self_attn.{letter}_proj.bias"
    return f"{{in: layer, from: {name}, to: {name}, {_BIASES[letter][1]}}}"


def biased_llama(letters, config, scratch):
    """The tiny Llama with biases on some projections, and a user's mapping that takes them and fixes config keys."""
    biases = {f"layers.self_attn.{x}_proj.bias.value": s.normal(3, _BIASES[x][0], seed=ord(x)) for x in letters}
    rules = ", ".join(map(bias_rule, letters))
    text = f"version: 1\nextends: nnx-llama\nrules: [{rules}]\nconfig: {{fixed: {json.dumps(config)}}}"
    settings = s.write(scratch / "config.json", s.read_json(s.LLAMA_CONFIG) | config)
    source = s.save(scratch / "checkpoint", s.llama_arrays() | biases)
    return source, {"mapping": s.write(scratch / "own.yaml", text), "config": settings}


AS_MISTRAL = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
AS_QWEN2 = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
# Users' own mappings, as functions like those of TRAINED.
OWN = {
    "own, attention_bias": partial(biased_llama, "qkvo", {"attention_bias": True}),
    "own, as Mistral": partial(biased_llama, "qkv", AS_MISTRAL | {"qkv_bias": True}),
    "own, as Qwen2": partial(biased_llama, "qkv", AS_QWEN2),
}
