# What MaxText's Qwen3 has with and without experts.
version: 1
extends: parts/maxtext-two-norms
rules:
  - {in: layer, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
config:
  fixed: {attention_bias: false}
  defaults: {normalize_embedding_logits: false, bos_token_id: 151643}
  preset: {rms_norm_eps: 1e-6}
  checks:
    - key: tie_word_embeddings
      is: true
      notice: >-
        The head is tied. MaxText's Qwen3 presets do not scale its logits;
        for a run that did, --set normalize_embedding_logits=true.
  # MaxText's Qwen3 attends to the whole context in every layer.
  only:
    use_sliding_window: [false]
    layer_types: {repeats: [full_attention]}
  usual:
    rope_theta: [1000000.0, 5000000.0, 10000000.0]
  keys:
    use_sliding_window: boolean
    sliding_window: {kind: integer or null, needs: use_sliding_window}
    max_window_layers: {kind: count, needs: use_sliding_window}
    layer_types: {kind: list or null, one_of: [sliding_attention, full_attention], length: num_hidden_layers}
