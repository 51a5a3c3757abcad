"""DeepMind's gemma library with its own LoRA, whose scale is 1."""

import cases
import jax
import jax.numpy as jnp
from gemma import gm, peft

LOCAL, GLOBAL = gm.nn.AttentionType.LOCAL_SLIDING, gm.nn.AttentionType.GLOBAL


def fine_tune(name, config, rank, is_split, mapping, about, **settings):
    folder = cases.new_folder(name)
    transformer_config = gm.nn.config.TransformerConfig(
        num_embed=config["vocab_size"],
        embed_dim=config["hidden_size"],
        hidden_dim=config["intermediate_size"],
        num_heads=config["num_attention_heads"],
        num_kv_heads=config["num_key_value_heads"],
        head_dim=config["head_dim"],
        sliding_window_size=config["sliding_window"],
        attn_logits_soft_cap=config.get("attn_logit_softcapping"),
        final_logit_softcap=config.get("final_logit_softcapping"),
        use_post_attn_norm=True,
        use_post_ffw_norm=True,
        **settings,
    )
    transformer = gm.nn.Transformer(config=transformer_config, dtype=jnp.float32)
    model = gm.nn.LoRA(rank=rank, model=transformer, dtype=jnp.float32)
    tokens = jnp.asarray(cases.INPUT_IDS)
    # Token 0 is padding to the library, unless it is given the positions and the mask.
    batch, length = tokens.shape
    inputs = {
        "tokens": tokens,
        "positions": jnp.tile(jnp.arange(length), (batch, 1)),
        "attention_mask": jnp.tril(jnp.ones((batch, length, length), bool)),
    }
    params = cases.random_like(model.init(jax.random.key(0), **inputs)["params"])
    if is_split:
        base, factors = peft.split_params(params)
        cases.save(folder / "base", base)
        cases.save(folder / "checkpoint", factors)
    else:
        cases.save(folder / "checkpoint", params)
    logits = model.apply({"params": params}, **inputs).logits
    flags = ["--base", "base"] if is_split else []
    libraries = ["gemma", "orbax-checkpoint"]
    cases.finish_language_model(folder, config, logits, mapping=mapping, flags=flags, libraries=libraries, about=about)


if __name__ == "__main__":
    fine_tune(
        "gemma3-lora-split",
        cases.GEMMA3,
        rank=3,
        is_split=True,
        mapping="gemma3",
        about="Rank 3 on every einsum, parted by split_params; the gating weight is (2, F, D)",
        attention_types=(LOCAL, LOCAL),
        use_qk_norm=True,
        transpose_gating_einsum=True,
    )
    fine_tune(
        "gemma2-lora-in-tree",
        cases.GEMMA2,
        rank=2,
        is_split=False,
        mapping="gemma2",
        about="Rank 2 on every einsum, saved whole; the gating weight is (2, D, F), as in Gemma 2 2B",
        attention_types=(LOCAL, GLOBAL),
    )
    fine_tune(
        "gemma2-lora-split-qkv",
        cases.GEMMA2 | {"num_key_value_heads": 4},
        rank=3,
        is_split=True,
        mapping="gemma2",
        about="Rank 3 on every einsum, qkv_einsum included, parted by split_params; the gating weight is (2, D, F)",
        attention_types=(LOCAL, GLOBAL),
    )
