version: 1
description: The GPT-2 of examples/family, written in Flax Linen.
extends: parts/plain-weights
sizes: {layer: n_layer, v: vocab_size, d: n_embd, f: n_inner, h: n_head, positions: n_positions, hd: null}
words:
  qkv: [query, key, value]
stacks:
  layer:
    to: transformer.h.{layer}.
    places: [{from: "block_{layer}."}]
rules:
  - {from: tokens.embedding, to: transformer.wte.weight, axes: v d -> v d}
  - {from: positions.embedding, to: transformer.wpe.weight, axes: positions d -> positions d}
  - {from: final_norm.scale, to: transformer.ln_f.weight, axes: d -> d}
  - {from: final_norm.bias, to: transformer.ln_f.bias, axes: d -> d}
  - {in: layer, from: norm_1.scale, to: ln_1.weight, axes: d -> d}
  - {in: layer, from: norm_1.bias, to: ln_1.bias, axes: d -> d}
  - {in: layer, from: norm_2.scale, to: ln_2.weight, axes: d -> d}
  - {in: layer, from: norm_2.bias, to: ln_2.bias, axes: d -> d}
  # transformers' GPT-2 keeps its weights as (in, out), as Flax does, and fuses query, key and value.
  - {in: layer, from: "attention.{qkv}.kernel", to: attn.c_attn.weight, axes: d h hd -> d (qkv h hd)}
  - {in: layer, from: "attention.{qkv}.bias", to: attn.c_attn.bias, axes: h hd -> (qkv h hd)}
  - {in: layer, from: attention.out.kernel, to: attn.c_proj.weight, axes: h hd d -> (h hd) d}
  - {in: layer, from: attention.out.bias, to: attn.c_proj.bias, axes: d -> d}
  - {in: layer, from: up.kernel, to: mlp.c_fc.weight, axes: d f -> d f}
  - {in: layer, from: up.bias, to: mlp.c_fc.bias, axes: f -> f}
  - {in: layer, from: down.kernel, to: mlp.c_proj.weight, axes: f d -> f d}
  - {in: layer, from: down.bias, to: mlp.c_proj.bias, axes: d -> d}
ties:
  lm_head.weight: {same_as: transformer.wte.weight}
config:
  fixed: {model_type: gpt2, architectures: [GPT2LMHeadModel], tie_word_embeddings: true, activation_function: gelu_new}
  required: {layer_norm_epsilon: number}
  # This model has no special tokens; the class would assume GPT-2's.
  defaults: {bos_token_id: null, eos_token_id: null}
