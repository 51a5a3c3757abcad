"""qwix's LoRA on models of no family, in Linen and in NNX, for the generic mapping."""

import cases
import jax
import numpy as np
import qwix
from flax import linen, nnx, traverse_util

RANK, ALPHA = 3, 5
VOCABULARY, WIDTH, HEADS, OUTPUTS = 12, 8, 2, 5
INPUT_IDS = cases.RANDOM.integers(VOCABULARY, size=(2, 6))
# The weight's input axis comes second, and is as long as the output axis after it.
EINSUM, EINSUM_SHAPE = "btd,ndh->btnh", (HEADS, WIDTH, WIDTH)


def run(model, ids):
    x = model.conv(model.embed(ids))
    x += model.attention(x)
    heads = jax.nn.tanh(model.einsum(x))
    return model.dense(heads.reshape(*ids.shape, HEADS * WIDTH))


class LinenModel(linen.Module):
    def setup(self):
        self.embed = linen.Embed(VOCABULARY, WIDTH)
        self.conv = linen.Conv(WIDTH, (3,))
        self.attention = linen.MultiHeadAttention(HEADS)
        self.einsum = linen.Einsum(EINSUM_SHAPE, EINSUM, use_bias=False)
        self.dense = linen.Dense(OUTPUTS)

    def __call__(self, ids):
        return run(self, ids)


class NnxModel(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.conv = nnx.Conv(WIDTH, WIDTH, (3,), rngs=rngs)
        self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)
        self.einsum = nnx.Einsum(EINSUM, EINSUM_SHAPE, rngs=rngs)
        self.dense = nnx.Linear(HEADS * WIDTH, OUTPUTS, rngs=rngs)

    def __call__(self, ids):
        return run(self, ids)


def provider(modules):
    return qwix.LoraProvider(module_path=modules, rank=RANK, alpha=ALPHA)


def merge(params):
    arrays = traverse_util.flatten_dict(params, sep="/")
    merged = {name: array for name, array in arrays.items() if "_lora_" not in name}
    for name, weight in merged.items():
        if f"{name}_lora_a" not in arrays:
            continue
        a, b = arrays[f"{name}_lora_a"], arrays[f"{name}_lora_b"]
        update = np.einsum("dr,rnh->ndh", a, b) if name == "einsum/kernel" else (a @ b).reshape(weight.shape)
        merged[name] = weight + ALPHA / RANK * update
    return traverse_util.unflatten_dict(merged, sep="/")


def finish(folder, output, output_when_merged, about):
    has_base = (folder / "base").exists()
    cases.finish_plain_model(
        folder,
        {"input_ids": INPUT_IDS},
        output,
        output_when_merged,
        mapping="flax",
        flags=["--lora-alpha", str(ALPHA), *(["--base", "base"] if has_base else [])],
        libraries=["qwix", "flax", "orbax-checkpoint"],
        about=f"Rank 3 on a convolution, attention and a dense layer; {about}",
    )


def with_linen():
    folder = cases.new_folder("plain/qwix-linen")
    # qwix fails on Linen's Einsum, because it sets an attribute of the frozen module.
    model = qwix.apply_lora_to_model(LinenModel(), provider("(?!einsum).*"))
    variables = cases.random_like(model.init(jax.random.key(0), INPUT_IDS))
    merged = {"params": merge(variables["params"])}
    cases.save(folder / "checkpoint", variables)
    cases.save(folder / "merged", merged)
    finish(folder, model.apply(variables, INPUT_IDS), LinenModel().apply(merged, INPUT_IDS), "Linen, saved whole")


def with_nnx(name, is_alone):
    folder = cases.new_folder(name)
    base = NnxModel(nnx.Rngs(0))
    cases.randomise(base)
    if is_alone:
        cases.save(folder / "base", nnx.state(base, nnx.Param))
    model = qwix.apply_lora_to_model(base, provider(".*"), INPUT_IDS, rngs=nnx.Rngs(1))
    cases.randomise(model, nnx.LoRAParam)
    cases.save(folder / "checkpoint", nnx.state(model, nnx.LoRAParam if is_alone else nnx.Param))

    merged = NnxModel(nnx.Rngs(0))
    nnx.update(merged, merge(nnx.to_pure_dict(nnx.state(model, nnx.Param))))
    cases.save(folder / "merged", nnx.state(merged, nnx.Param))
    about = f"NNX, also on the einsum {EINSUM}, saved {'alone' if is_alone else 'whole'}"
    finish(folder, model(INPUT_IDS), merged(INPUT_IDS), about)


if __name__ == "__main__":
    with_linen()
    with_nnx("plain/qwix-nnx", is_alone=False)
    with_nnx("plain/qwix-nnx-alone", is_alone=True)
