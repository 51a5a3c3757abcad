# What MaxText's Qwen3 has with and without experts.
version: 1
extends: [parts/maxtext-two-norms, parts/qwen]
rules:
  - {in: layer, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
config:
  fixed: {attention_bias: false}
  defaults: {normalize_embedding_logits: false}
  checks:
    - key: tie_word_embeddings
      is: true
      notice: >-
        The head is tied. MaxText's Qwen3 presets do not scale its logits;
        if your MaxText settings do, --set normalize_embedding_logits=true.
  usual:
    rope_theta: [1000000.0, 5000000.0, 10000000.0]
