"""A Llama in Flax NNX with `nnx.LoRA` around its projections, which moves each kernel down to `base_module`."""

import cases
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

RANK = 3
CONFIG = cases.LLAMA | {"num_hidden_layers": RANK}  # So a stacked factor's shape does not show which axis is which.
WIDTH, INNER, HEAD = CONFIG["hidden_size"], CONFIG["intermediate_size"], CONFIG["head_dim"]
QUERIES, KEYS = CONFIG["num_attention_heads"] * HEAD, CONFIG["num_key_value_heads"] * HEAD


def linear(inputs, outputs, rngs):
    return nnx.Linear(inputs, outputs, use_bias=False, rngs=rngs)


def norm(rngs):
    return nnx.RMSNorm(WIDTH, epsilon=CONFIG["rms_norm_eps"], rngs=rngs)


def rotate(x):
    angles = np.arange(x.shape[1])[:, None, None] * CONFIG["rope_theta"] ** (-np.arange(0, HEAD, 2) / HEAD)
    turned = jax.lax.complex(*jnp.split(x, 2, -1)) * np.exp(1j * angles)
    return jnp.concatenate([turned.real, turned.imag], -1)


class Attention(nnx.Module):
    def __init__(self, rngs):
        self.q_proj = linear(WIDTH, QUERIES, rngs)
        self.k_proj = linear(WIDTH, KEYS, rngs)
        self.v_proj = linear(WIDTH, KEYS, rngs)
        self.o_proj = linear(QUERIES, WIDTH, rngs)

    def __call__(self, x):
        q, k, v = (project(x).reshape(*x.shape[:2], -1, HEAD) for project in (self.q_proj, self.k_proj, self.v_proj))
        mixed = jax.nn.dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        return self.o_proj(mixed.reshape(*x.shape[:2], QUERIES))


class Mlp(nnx.Module):
    def __init__(self, rngs):
        self.gate_proj = linear(WIDTH, INNER, rngs)
        self.up_proj = linear(WIDTH, INNER, rngs)
        self.down_proj = linear(INNER, WIDTH, rngs)

    def __call__(self, x):
        return self.down_proj(nnx.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nnx.Module):
    def __init__(self, rngs):
        self.input_layernorm = norm(rngs)
        self.self_attn = Attention(rngs)
        self.post_attention_layernorm = norm(rngs)
        self.mlp = Mlp(rngs)

    def __call__(self, x):
        x += self.self_attn(self.input_layernorm(x))
        return x + self.mlp(self.post_attention_layernorm(x))


def wrapped(module, rngs):
    return nnx.LoRA(module.in_features, RANK, module.out_features, base_module=module, rngs=rngs)


def add_factors(layer, rngs):
    layer.self_attn.q_proj = wrapped(layer.self_attn.q_proj, rngs)
    layer.self_attn.o_proj = wrapped(layer.self_attn.o_proj, rngs)
    layer.mlp.up_proj = wrapped(layer.mlp.up_proj, rngs)


def layer_rngs():
    return nnx.Rngs(0).split(CONFIG["num_hidden_layers"])


class Llama(nnx.Module):
    def __init__(self, is_scanned):
        rngs = nnx.Rngs(0)
        self.is_scanned = is_scanned
        self.embed_tokens = nnx.Embed(CONFIG["vocab_size"], WIDTH, rngs=rngs)
        if is_scanned:
            self.layers = nnx.vmap(lambda rngs: Layer(rngs))(layer_rngs())
        else:
            self.layers = nnx.List([Layer(rngs) for _ in range(CONFIG["num_hidden_layers"])])
        self.norm = norm(rngs)
        self.lm_head = linear(WIDTH, CONFIG["vocab_size"], rngs)

    def __call__(self, ids):
        x = self.embed_tokens(ids)
        if self.is_scanned:
            x = nnx.scan(lambda x, layer: layer(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(x, self.layers)
        else:
            for layer in self.layers:
                x = layer(x)
        return self.lm_head(self.norm(x))


def fine_tune(name, is_scanned, is_alone):
    folder = cases.new_folder(name)
    model = Llama(is_scanned)
    cases.randomise(model)
    if is_alone:
        cases.save(folder / "base", nnx.state(model))
    if is_scanned:
        nnx.vmap(add_factors)(model.layers, layer_rngs())
    else:
        for layer in model.layers[1:]:
            add_factors(layer, nnx.Rngs(1))
    model.lm_head = wrapped(model.lm_head, nnx.Rngs(1))
    cases.randomise(model, nnx.LoRAParam)
    cases.save(folder / "checkpoint", nnx.state(model, nnx.LoRAParam if is_alone else nnx.Param))

    layers = "in 3 layers stacked on axis 0" if is_scanned else "in all layers but the first"
    saved = "alone, with the base as it was before wrapping" if is_alone else "whole"
    cases.finish_language_model(
        folder,
        CONFIG,
        model(cases.INPUT_IDS),
        mapping="nnx-llama",
        flags=["--base", "base"] if is_alone else [],
        libraries=["flax", "orbax-checkpoint"],
        about=f"nnx.LoRA of rank 3 around the head, and three projections {layers}; saved {saved}",
    )


if __name__ == "__main__":
    fine_tune("nnx-llama-wrapped-in-tree", is_scanned=False, is_alone=False)
    fine_tune("nnx-llama-wrapped-alone", is_scanned=False, is_alone=True)
    fine_tune("nnx-llama-wrapped-scanned-in-tree", is_scanned=True, is_alone=False)
    fine_tune("nnx-llama-wrapped-scanned-alone", is_scanned=True, is_alone=True)
