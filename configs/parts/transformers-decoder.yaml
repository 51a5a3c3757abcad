# The config keys that transformers' decoder-only classes share.
version: 1
config:
  keys:
    hidden_size: integer
    intermediate_size: integer
    num_hidden_layers: integer
    num_attention_heads: {kind: integer, multiple_of: num_key_value_heads}
    num_key_value_heads: integer
    head_dim: {kind: integer, multiple_of: 2}  # RoPE turns pairs
    hidden_act: activation
    rms_norm_eps: number
    attention_bias: {kind: boolean, one_of: [false], unless_written: "*.self_attn.*bias"}
    attention_dropout: {kind: fraction, rewrite: {from: null, to: 0.0}}  # Only some classes load null.
    initializer_range: fraction
    # It does not change the logits, and the context may be extended after training.
    max_position_embeddings:
      kind: integer
      free: true
      hint: It is the longest context, as in --set max_position_embeddings=131072
    rope_theta: {kind: number, at_least: 2}
    rope_scaling: rope_scaling or null
    partial_rotary_factor: {kind: number or null, one_of: [1]}
    pretraining_tp: count or null
    cache_implementation:
      kind: text or null
      one_of: [dynamic, static, hybrid, sliding_window, offloaded, offloaded_static]
