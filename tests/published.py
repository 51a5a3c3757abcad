"""Tiny Hugging Face folders, saved by transformers."""

import support as s
import torch
import transformers
from safetensors.torch import save_file

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}


def tiny_folder(folder, model_type="llama", kind="AutoModelForCausalLM", shard_size="1GB", **changes):
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(model_type, **SIZES | changes))
    for name, parameter in model.named_parameters():
        parameter.data.normal_(1.0 if "norm" in name else 0.0, 0.2)
    model.save_pretrained(folder, max_shard_size=shard_size)
    return folder


def edit_config(folder, without=(), **changes):
    config = s.read_json(folder / "config.json") | changes
    s.write(folder / "config.json", {key: value for key, value in config.items() if key not in without})


def edit_tensors(folder, added=(), without=()):
    tensors = s.load(folder) | dict(added)
    kept = {name: tensor.clone() for name, tensor in tensors.items() if name not in without}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})


def logits(folder):
    return s.pretrained(folder)(torch.arange(12)[None]).logits
