version: 1
description: GPT-2 from openai/gpt-2.
extends: parts/plain-weights
sizes: {layer: n_layer, v: vocab_size, d: n_embd, f: n_inner, h: n_head, positions: n_positions, qkv: 3}
words:
  norm: [ln_1, ln_2]
trim: [v]
stacks:
  layer:
    to: transformer.h.{layer}.
    places: [{from: "model/h{layer}/"}]
# transformers also keeps these weights as (in, out), so nothing is transposed.
rules:
  - {from: model/wte, to: transformer.wte.weight, axes: v d -> v d}
  - {from: model/wpe, to: transformer.wpe.weight, axes: positions d -> positions d}
  - {from: model/ln_f/g, to: transformer.ln_f.weight, axes: d -> d}
  - {from: model/ln_f/b, to: transformer.ln_f.bias, axes: d -> d}
  - {in: layer, from: "{norm}/g", to: "{norm}.weight", axes: d -> d}
  - {in: layer, from: "{norm}/b", to: "{norm}.bias", axes: d -> d}
  - {in: layer, from: attn/c_attn/w, to: attn.c_attn.weight, axes: 1 d (qkv out) -> d (qkv out)}
  - {in: layer, from: attn/c_attn/b, to: attn.c_attn.bias, axes: (qkv d) -> (qkv d)}
  - {in: layer, from: attn/c_proj/w, to: attn.c_proj.weight, axes: 1 in d -> in d}
  - {in: layer, from: attn/c_proj/b, to: attn.c_proj.bias, axes: (h size) -> (h size)}
  - {in: layer, from: mlp/c_fc/w, to: mlp.c_fc.weight, axes: 1 d f -> d f}
  - {in: layer, from: mlp/c_fc/b, to: mlp.c_fc.bias, axes: f -> f}
  - {in: layer, from: mlp/c_proj/w, to: mlp.c_proj.weight, axes: 1 f d -> f d}
  - {in: layer, from: mlp/c_proj/b, to: mlp.c_proj.bias, axes: d -> d}
config:
  fixed: {model_type: gpt2, architectures: [GPT2LMHeadModel], tie_word_embeddings: true}
  # Constants of the training code and its vocabulary.
  defaults: {activation_function: gelu_new, layer_norm_epsilon: 1e-5, bos_token_id: 50256, eos_token_id: 50256}
  aliases: {n_vocab: vocab_size, n_ctx: n_positions}
beside:
  config: hparams.json
  files: {encoder.json: vocab.json, vocab.bpe: merges.txt}
