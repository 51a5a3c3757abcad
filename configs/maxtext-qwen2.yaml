version: 1
description: >
  MaxText Qwen 2.5: model_name is qwen2.5-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-two-norms, parts/maxtext-mlp, parts/qwen]
rules:
  - {in: layer, from: self_attention.query.bias, to: self_attn.q_proj.bias, axes: h hd -> (h hd), tp: h}
  - {in: layer, from: self_attention.key.bias, to: self_attn.k_proj.bias, axes: g hd -> (g hd), tp: g}
  - {in: layer, from: self_attention.value.bias, to: self_attn.v_proj.bias, axes: g hd -> (g hd), tp: g}
  # fused_qkv
  - in: layer
    from: self_attention.qkv_proj.bias
    to: self_attn.{part}_proj.bias
    axes: (t n) hd -> (t n hd)
    parts: {n: {q: h / t, k: g / t, v: g / t}}
    shards: t
    tp: n
config:
  fixed: {model_type: qwen2, architectures: [Qwen2ForCausalLM]}
  defaults: {normalize_embedding_logits: false}
  preset: {rope_theta: 1000000.0}
  checks:
    - key: tie_word_embeddings
      is: true
      notice: >-
        The head is tied. MaxText's Qwen 2.5 presets do not scale its logits;
        if your MaxText settings do, --set normalize_embedding_logits=true.
  keys_for: qwen2
  keys:
    architectures: {kind: list, one_of: [Qwen2ForCausalLM]}
    attention_bias: unread  # The class always has these three biases, and no other.
    use_mrope: {kind: boolean, one_of: [false]}
