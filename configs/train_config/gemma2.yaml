# Gemma 2. common.yaml explains the sections.
decoder_blocks: [gemma2]
mappings: [{name: maxtext-gemma2}]
without: [hidden_act, normalize_embedding_logits]
config:
  num_hidden_layers: 2 * num_decoder_layers  # One MaxText layer holds two.
  hidden_activation: activation
  sliding_window: sliding_window_size
  attn_logit_softcapping: attn_logits_soft_cap if attn_logits_soft_cap != 0 else null
  # MaxText caps only the logits of a tied head.
  final_logit_softcapping: final_logits_soft_cap if logits_via_embedding and final_logits_soft_cap != 0 else null
only:
  mlp_activations: [[gelu, linear]]
  normalization_layer_epsilon: [1.0e-6]  # The norms inside a layer take no other.
  rope_type: [default]
  use_post_attn_norm: [true]
  use_post_ffw_norm: [true]
  final_logits_soft_cap: any
  attn_logits_soft_cap: any
refuse:
  - key: normalize_embedding_logits
    when: logits_via_embedding and not normalize_embedding_logits
    because: in a tied head it must cancel the embedding's scale
  - {key: sliding_window_size, when: sliding_window_size < 1, because: the sliding layers need a window}
  - key: local_rope_max_timescale
    when: rope == 'default' and local_rope_max_timescale > 0 and local_rope_max_timescale != rope_max_timescale
    because: this family has one RoPE base for all its layers
presets:
  shared:
    decoder_block: gemma2
    vocab_size: 256128
    normalization_layer_epsilon: 1.0e-6
    use_post_attn_norm: true
    use_post_ffw_norm: true
    mlp_activations: [gelu, linear]
    logits_via_embedding: true
    final_logits_soft_cap: 30
    attn_logits_soft_cap: 50
    sliding_window_size: 4096
    published_context: 8192
  gemma2-2b:
    {base_emb_dim: 2304, base_num_query_heads: 8, base_num_kv_heads: 4, base_mlp_dim: 9216, base_num_decoder_layers: 13,
     head_dim: 256}
  gemma2-9b:
    {base_emb_dim: 3584, base_num_query_heads: 16, base_num_kv_heads: 8, base_mlp_dim: 14336,
     base_num_decoder_layers: 21, head_dim: 256}
  gemma2-27b:
    {base_emb_dim: 4608, base_num_query_heads: 32, base_num_kv_heads: 16, base_mlp_dim: 36864,
     base_num_decoder_layers: 23, head_dim: 128}
