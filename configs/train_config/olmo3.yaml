# OLMo 3. common.yaml explains the sections.
decoder_blocks: [olmo3]
mappings: [{name: maxtext-olmo3}]
config:
  attention_bias: attention_bias
  sliding_window: sliding_window_size
cases:
  # The kind of a scanned layer follows from its place in the cycle.
  - when: scan_layers
    only: {inhomogeneous_layer_cycle_interval: [4]}
only:
  model_name: [olmo3-7b, olmo3-7b-pt, olmo3-32b]  # Under any other name, the query and key norms work on each head.
  use_qk_norm: [true]
  attention_bias: any
refuse:
  - {key: sliding_window_size, when: sliding_window_size < 1, because: the sliding layers need a window}
  - key: local_rope_max_timescale
    when: rope == 'default' and local_rope_max_timescale > 0 and local_rope_max_timescale != rope_max_timescale
    because: this family has one RoPE base for all its layers
presets:
  shared:
    decoder_block: olmo3
    head_dim: 128
    vocab_size: 100278
    normalization_layer_epsilon: 1.0e-6
    mlp_activations: [silu, linear]
    logits_via_embedding: false
    normalize_embedding_logits: false
    sliding_window_size: 4096
    use_qk_norm: true
    inhomogeneous_layer_cycle_interval: 4
    rope_max_timescale: 500000
    rope_interleave: false
    rope_attention_scaling: true
  olmo3-7b:
    {base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 32, base_mlp_dim: 11008,
     base_num_decoder_layers: 32, rope_type: yarn, max_position_embeddings: 65536,
     original_max_position_embeddings: 8192, rope_factor: 8, beta_fast: 32, beta_slow: 1, rope_truncate: true}
  olmo3-7b-pt:
    {base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 32, base_mlp_dim: 11008,
     base_num_decoder_layers: 32, rope_type: default, max_position_embeddings: 8192, rope_truncate: false}
  olmo3-32b:
    {like: olmo3-7b, base_emb_dim: 5120, base_num_query_heads: 40, base_num_kv_heads: 8, base_mlp_dim: 27648,
     base_num_decoder_layers: 64}
