version: 1
description: GPT-2 from openai/gpt-2.
extends: [parts/transformers, parts/plain-weights]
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
  aliases:
    n_vocab: vocab_size
    n_ctx: n_positions
    hidden_size: n_embd
    max_position_embeddings: n_positions
    num_attention_heads: n_head
    num_hidden_layers: n_layer
  only:
    scale_attn_weights: [true]
    scale_attn_by_inverse_layer_idx: [false]
  keys_for: gpt2
  keys:
    architectures: {kind: list, one_of: [GPT2LMHeadModel]}
    n_embd: integer
    n_inner: integer
    n_head: integer
    n_layer: integer
    n_positions: integer
    activation_function: activation
    layer_norm_epsilon: number
    scale_attn_weights: boolean
    scale_attn_by_inverse_layer_idx: boolean
    reorder_and_upcast_attn: boolean
    attn_pdrop: fraction
    embd_pdrop: fraction
    resid_pdrop: fraction
    initializer_range: fraction
    bos_token_id: {kind: token or null, token: "<|endoftext|>"}
    eos_token_id: {kind: tokens or null, token: "<|endoftext|>"}
    summary_type: text
    summary_activation: text or null
    summary_use_proj: boolean
    summary_proj_to_labels: boolean
    summary_first_dropout: fraction
beside:
  config: hparams.json
  files: {encoder.json: vocab.json, vocab.bpe: merges.txt}
