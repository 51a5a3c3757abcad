# gpt-oss. common.yaml explains the sections.
decoder_blocks: [gpt_oss]
mappings: [{name: maxtext-gpt-oss}]
config:
  attention_bias: attention_bias
  num_local_experts: num_experts
  num_experts_per_tok: num_experts_per_tok
  hidden_act: "'silu'"  # The class has its gate built in, and MaxText's sigmoid is the same one.
  swiglu_limit: mlp_activations_limit
  sliding_window: sliding_window_size
cases:
  # The class takes a missing rope_scaling for its published YaRN.
  - when: rope == 'default' and rope_linear_scaling_factor == 1
    config:
      rope_scaling: {rope_type: "'default'"}
  # The kind of a scanned layer follows from its place in the cycle.
  - when: scan_layers
    only: {inhomogeneous_layer_cycle_interval: [2]}
only:
  mlp_activations: [[sigmoid, linear]]
  mlp_activations_limit: any
  mlp_bias: [true]
  attention_bias: any
  attention_sink: [true]
  routed_bias: [true]
  num_experts: any
refuse:
  - {key: sliding_window_size, when: sliding_window_size < 1, because: the sliding layers need a window}
  - key: local_rope_max_timescale
    when: rope == 'default' and local_rope_max_timescale > 0 and local_rope_max_timescale != rope_max_timescale
    because: this family has one RoPE base for all its layers
  - {key: mlp_activations_limit, when: mlp_activations_limit <= 0, because: the experts need a positive limit}
presets:
  shared:
    decoder_block: gpt_oss
    base_emb_dim: 2880
    base_num_query_heads: 64
    base_num_kv_heads: 8
    base_mlp_dim: 2880
    base_moe_mlp_dim: 2880
    head_dim: 64
    vocab_size: 201088
    normalization_layer_epsilon: 1.0e-5
    mlp_activations: [sigmoid, linear]
    mlp_activations_limit: 7
    mlp_bias: true
    logits_via_embedding: false
    attention_bias: true
    attention_sink: true
    sliding_window_size: 128
    inhomogeneous_layer_cycle_interval: 2
    rope_type: yarn
    rope_max_timescale: 150000
    max_position_embeddings: 131072
    original_max_position_embeddings: 4096
    rope_factor: 32
    beta_fast: 32
    beta_slow: 1
    rope_interleave: false
    rope_truncate: false
    rope_attention_scaling: true
    num_experts_per_tok: 4
    routed_bias: true
  gpt-oss-20b: {base_num_decoder_layers: 24, num_experts: 32}
  gpt-oss-120b: {base_num_decoder_layers: 36, num_experts: 128}
