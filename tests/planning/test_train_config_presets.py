"""Every preset gives a config that its transformers class accepts, with the shapes that MaxText's sizes imply."""

from types import SimpleNamespace

import pytest
import support as s
import torch
import transformers

from converters.mapping.language import catalog
from converters.planning import train_config
from converters.planning.options import Options
from converters.planning.train_config.rules import rules

MODEL_TYPES = {
    "llama2": "llama",
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gemma4_small": "gemma4_text",
    "llama4": "llama4_text",
    "qwen3_5": "qwen3_5_moe_text",
}


def model_type_of(run, config):
    if run.decoder_block == "qwen3_5" and run.num_experts == 1:
        return "qwen3_5_text"
    return config.get("model_type") or MODEL_TYPES.get(run.decoder_block, run.decoder_block)


def attention_shapes(run):
    """Those of the first layer."""
    width, heads = run.base_emb_dim, run.base_num_query_heads
    if run.attention_type == "mla":
        return {
            "kv_a_proj_with_mqa.weight": (run.kv_lora_rank + run.qk_rope_head_dim, width),
            "kv_b_proj.weight": (heads * (run.qk_nope_head_dim + run.v_head_dim), run.kv_lora_rank),
            "q_b_proj.weight" if run.q_lora_rank else "q_proj.weight": (
                heads * (run.qk_nope_head_dim + run.qk_rope_head_dim),
                run.q_lora_rank or width,
            ),
        }
    if run.decoder_block in ("qwen3_next", "qwen3_5"):
        keys, values = run.gdn_num_key_heads * run.gdn_key_head_dim, run.gdn_num_value_heads * run.gdn_value_head_dim
        return {"conv1d.weight": (2 * keys + values, 1, run.gdn_conv_kernel_dim), "out_proj.weight": (width, values)}
    return {
        "q_proj.weight": (heads * run.head_dim, width),
        "k_proj.weight": (run.base_num_kv_heads * run.head_dim, width),
    }


def mlp_shapes(run):
    """Those of the last layer."""
    width = run.base_emb_dim
    if run.num_experts == 1:
        return {"mlp.down_proj.weight": (width, run.base_mlp_dim * (2 if run.use_double_wide_mlp else 1))}
    if run.decoder_block in ("gpt_oss", "llama4"):
        return {"experts.down_proj": (run.num_experts, run.base_moe_mlp_dim, width)}
    return {"experts.down_proj": (run.num_experts, width, run.base_moe_mlp_dim)}


def assert_has(layer, shapes):
    for ending, shape in shapes.items():
        assert [weight.shape for name, weight in layer.named_parameters() if name.endswith(ending)] == [shape], ending


@pytest.mark.parametrize("model_name", rules().presets)
def test_a_preset_gives_a_model_of_maxtexts_sizes(model_name, tmp_path):
    run = SimpleNamespace(**(rules().defaults | rules().presets[model_name]))
    file = s.write(tmp_path / "run.yml", f"model_name: {model_name}")
    translated = train_config.load(Options.parse({"train_config": file}), {})
    values = translated.config.values
    config = transformers.AutoConfig.for_model(**(values | {"model_type": model_type_of(run, values)}))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)

    layers, embedding = model.model.layers, model.get_input_embeddings().weight
    assert len(layers) == run.base_num_decoder_layers * (2 if run.decoder_block == "gemma2" else 1)
    assert embedding.shape == (run.vocab_size, run.base_emb_dim)
    assert (model.lm_head.weight is embedding) == run.logits_via_embedding
    assert_has(layers[0], attention_shapes(run))
    assert_has(layers[-1], mlp_shapes(run))

    # A key that the mapping does not know would be written unchecked.
    known = catalog.load(translated.mapping).config.keys
    assert not [key for key in values if not any(key == name.split(".")[0] for name in known)]
