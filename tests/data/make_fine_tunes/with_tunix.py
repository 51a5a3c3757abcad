"""Tunix's own models, saved by its checkpoint manager: with qwix's LoRA, and without it as the families' goldens."""

import cases
import jax.numpy as jnp
import numpy as np
import optax
import qwix
from flax import nnx
from safetensors.numpy import save_file
from tunix.models.gemma import model as gemma2
from tunix.models.gemma import params_safetensors as gemma2_loader
from tunix.models.gemma3 import model as gemma3
from tunix.models.llama3 import model as llama3
from tunix.models.qwen2 import model as qwen2
from tunix.models.qwen2 import params as qwen2_loader
from tunix.models.qwen3 import model as qwen3
from tunix.sft.checkpoint_manager import CheckpointManager

ALPHA = 5
EVERY_PROJECTION = ".*_proj|.*_einsum"
QWEN2 = cases.LLAMA | {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "tie_word_embeddings": True}
QWEN3 = cases.LLAMA | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}


def sizes(config):
    return {
        "num_layers": config["num_hidden_layers"],
        "embed_dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "num_heads": config["num_attention_heads"],
        "num_kv_heads": config["num_key_value_heads"],
        "head_dim": config["head_dim"],
    }


def llama_settings(config):
    """Qwen's are the same."""
    return sizes(config) | {
        "vocab_size": config["vocab_size"],
        "rope_theta": config["rope_theta"],
        "norm_eps": config["rms_norm_eps"],
    }


def gemma2_config(config):
    return gemma2.ModelConfig(
        **sizes(config),
        num_embed=config["vocab_size"],
        sliding_window_size=config["sliding_window"],
        attn_logits_soft_cap=config["attn_logit_softcapping"],
        final_logit_softcap=config["final_logit_softcapping"],
        use_post_attn_norm=True,
        use_post_ffw_norm=True,
        attention_types=(gemma2.AttentionType.LOCAL_SLIDING, gemma2.AttentionType.GLOBAL),
    )


def gemma3_config(config):
    return gemma3.ModelConfig(
        **sizes(config),
        num_embed=config["vocab_size"],
        sliding_window_size=config["sliding_window"],
        global_base_frequency=config["rope_theta"],
        global_scale_factor=config.get("rope_scaling", {}).get("factor", 1.0),
        param_dtype=jnp.float32,
    )


def random_model(model_class, settings):
    model = model_class(settings, rngs=nnx.Rngs(0))
    cases.randomise(model)
    return model


def inputs():
    """The tokens, their positions, no cache and a causal mask."""
    batch, length = cases.INPUT_IDS.shape
    positions = jnp.tile(jnp.arange(length), (batch, 1))
    return jnp.asarray(cases.INPUT_IDS), positions, None, jnp.tril(jnp.ones((batch, length, length), bool))


def save_run(path, step, model, factors_alone=False, optimizer=None):
    manager = CheckpointManager(str(path))
    manager.save(step, model, optimizer, save_only_lora_params=factors_alone, force=True)
    manager.close()


def fine_tune(folder, base, config, ranks, mapping, about, steps_in="checkpoint"):
    """`ranks` gives the rank for each pattern of module paths. The factors are saved alone if the case has a base."""
    rules = [qwix.LoraRule(module_path=pattern, rank=rank, alpha=ALPHA) for pattern, rank in ranks.items()]
    model = qwix.apply_lora_to_model(base, qwix.LoraProvider(rules), *inputs(), rngs=nnx.Rngs(1))
    cases.randomise(model, nnx.LoRAParam)
    has_base = (folder / "base").exists()
    save_run(folder / steps_in, 30, model, factors_alone=has_base)
    logits, _ = model(*inputs())
    flags = ["--lora-alpha", str(ALPHA), *(["--base", "base"] if has_base else [])]
    libraries = ["google-tunix", "qwix", "orbax-checkpoint"]
    cases.finish_language_model(folder, config, logits, mapping=mapping, flags=flags, libraries=libraries, about=about)


def write_hugging_face_base(path, config, norms, has_biases):
    """A random model with a tied head, under transformers' names."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    layer = {
        "self_attn.o_proj.weight": (width, queries),
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }
    for projection, outputs in {"q_proj": queries, "k_proj": keys, "v_proj": keys}.items():
        layer[f"self_attn.{projection}.weight"] = (outputs, width)
        if has_biases:
            layer[f"self_attn.{projection}.bias"] = (outputs,)
    layer |= {f"{norm}_layernorm.weight": (width,) for norm in norms}

    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    path.mkdir()
    tensors = {name: cases.normal(*shape) for name, shape in shapes.items()}
    save_file(tensors, path / "model.safetensors", metadata={"format": "pt"})
    cases.write_json(path / "config.json", config)


def mixed_ranks_alone():
    folder = cases.new_folder("tunix-qwen3-lora-mixed-ranks")
    config = QWEN3 | {"num_hidden_layers": 3}
    base = random_model(qwen3.Qwen3, qwen3.ModelConfig(**llama_settings(config)))
    save_run(folder / "base", 0, base)
    ranks = {"layers/0/attn/q_proj": 2, "layers/1/attn/[qo]_proj": 4, "layers/[01]/mlp/down_proj": 7, "lm_head": 3}
    about = "Ranks 2, 3, 4 and 7, none on the last layer, and one on the untied head; saved alone under actor/"
    fine_tune(folder, base, config, ranks, "tunix-qwen3", about, steps_in="checkpoint/actor")


def mixed_ranks_in_tree():
    folder = cases.new_folder("tunix-llama3-lora-mixed-ranks-in-tree")
    base = random_model(llama3.Llama3, llama3.ModelConfig(**llama_settings(cases.LLAMA)))
    ranks = {"layers/1/attn/[kv]_proj": 2, "layers/1/mlp/gate_proj": 1, "lm_head": 6}
    about = "Ranks 1, 2 and 6, none on the first layer, and one on the untied head; saved whole"
    fine_tune(folder, base, cases.LLAMA, ranks, "tunix-llama3", about)


def square_heads(config):
    """With head_dim equal to hidden_size, an attention weight's shape does not show which axis is its input."""
    return config | {"hidden_size": 8, "head_dim": 8, "query_pre_attn_scalar": 8}


def square_qkv_einsum():
    folder = cases.new_folder("tunix-gemma2-lora-square-qkv")
    config = square_heads(cases.GEMMA2) | {"num_key_value_heads": 4}
    base = random_model(gemma2.Gemma, gemma2_config(config))
    about = "Rank 3 on qkv_einsum and attn_vec_einsum, with head_dim equal to hidden_size; saved whole"
    fine_tune(folder, base, config, {".*_einsum": 3}, "tunix-gemma2", about)


def square_q_and_kv_einsum():
    folder = cases.new_folder("tunix-gemma3-lora-square-kv")
    config = square_heads(cases.GEMMA3)
    base = random_model(gemma3.Gemma3, gemma3_config(config))
    save_run(folder / "base", 0, base)
    about = "Rank 2 on q_einsum, kv_einsum and attn_vec_einsum, with head_dim equal to hidden_size; saved alone"
    fine_tune(folder, base, config, {".*_einsum": 2}, "tunix-gemma3", about)


def qwen2_on_hugging_face_base():
    folder = cases.new_folder("tunix-qwen2-lora-hf-base")
    write_hugging_face_base(folder / "base", QWEN2, ["input", "post_attention"], has_biases=True)
    settings = qwen2.ModelConfig(**llama_settings(QWEN2), use_tied_embedding=True)
    base = qwen2_loader.create_model_from_safe_tensors(str(folder / "base"), settings, dtype=np.float32)
    about = "Rank 3 on all seven projections; the base is the folder that Tunix loaded, tied and with biases"
    fine_tune(folder, base, QWEN2, {EVERY_PROJECTION: 3}, "tunix-qwen2", about)


def gemma2_on_hugging_face_base():
    folder = cases.new_folder("tunix-gemma2-lora-hf-base")
    norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
    write_hugging_face_base(folder / "base", cases.GEMMA2, norms, has_biases=False)
    settings = gemma2_config(cases.GEMMA2)
    base = gemma2_loader.create_model_from_safe_tensors(str(folder / "base"), settings, dtype=np.float32)
    about = "Rank 3 on every projection, the fused kv_einsum included; the base is the folder that Tunix loaded"
    fine_tune(folder, base, cases.GEMMA2, {EVERY_PROJECTION: 3}, "tunix-gemma2", about)


def write_golden(mapping, model, config, about, steps_in="checkpoint", optimizer=None):
    folder = cases.new_folder(mapping, "goldens")
    save_run(folder / steps_in, 30, model, optimizer=optimizer)
    logits, _ = model(*inputs())
    libraries = ["google-tunix", "orbax-checkpoint"]
    cases.finish_language_model(folder, config, logits, lora=False, mapping=mapping, libraries=libraries, about=about)


def goldens():
    model = random_model(llama3.Llama3, llama3.ModelConfig(**llama_settings(cases.LLAMA) | {"rope_theta": 500000}))
    optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    about = "Untied, with optimizer state; its rope_theta was set to 500000, which Tunix ignores"
    write_golden("tunix-llama3", model, cases.LLAMA, about, optimizer=optimizer)

    config = QWEN2 | {"rope_theta": 10000.0}
    model = random_model(qwen2.Qwen2, qwen2.ModelConfig(**llama_settings(config), use_tied_embedding=True))
    write_golden("tunix-qwen2", model, config, "Tied, with query, key and value biases")

    model = random_model(qwen3.Qwen3, qwen3.ModelConfig(**llama_settings(QWEN3)))
    write_golden("tunix-qwen3", model, QWEN3, "Untied, with its steps under actor/", steps_in="checkpoint/actor")

    model = random_model(gemma2.Gemma, gemma2_config(cases.GEMMA2))
    write_golden("tunix-gemma2", model, cases.GEMMA2, "One local layer and one global layer")

    config = cases.GEMMA3 | {"num_hidden_layers": 7, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    model = random_model(gemma3.Gemma3, gemma3_config(config))
    write_golden("tunix-gemma3", model, config, "7 layers, of which the global one scales its RoPE by 8")


if __name__ == "__main__":
    mixed_ranks_alone()
    mixed_ranks_in_tree()
    square_qkv_einsum()
    square_q_and_kv_einsum()
    qwen2_on_hugging_face_base()
    gemma2_on_hugging_face_base()
    goldens()
