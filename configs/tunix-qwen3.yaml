version: 1
description: Qwen3 from Tunix's own model code, dense.
extends: [parts/transformers, parts/transformers-decoder, parts/tunix, parts/tunix-projections, parts/qwen]
rules:
  - {in: layer, from: attn.q_norm.w, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: attn.k_norm.w, to: self_attn.k_norm.weight, axes: hd -> hd}
config:
  fixed: {model_type: qwen3, architectures: [Qwen3ForCausalLM], attention_bias: false}
  usual:
    rope_theta: [1000000.0, 5000000.0, 10000000.0]
  keys_for: qwen3
  keys:
    architectures: {kind: list, one_of: [Qwen3ForCausalLM]}
