version: 1
description: Qwen2 and Qwen2.5 from Tunix's own model code.
extends: [parts/transformers, parts/transformers-decoder, parts/tunix, parts/tunix-projections, parts/qwen]
rules:
  - {in: layer, from: attn.q_bias, to: self_attn.q_proj.bias, axes: (h hd) -> (h hd), tp: h}
  - {in: layer, from: attn.k_bias, to: self_attn.k_proj.bias, axes: (g hd) -> (g hd), tp: g}
  - {in: layer, from: attn.v_bias, to: self_attn.v_proj.bias, axes: (g hd) -> (g hd), tp: g}
config:
  fixed: {model_type: qwen2, architectures: [Qwen2ForCausalLM]}
  usual:
    rope_theta: [1000000.0, 10000.0]  # Qwen2.5, and its math models
  keys_for: qwen2
  keys:
    architectures: {kind: list, one_of: [Qwen2ForCausalLM]}
    attention_bias: unread  # The class always has these three biases, and no other.
    use_mrope: unread
