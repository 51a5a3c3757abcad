# Gemma 4's text model. common.yaml explains the sections.
decoder_blocks: [gemma4, gemma4_small]
mappings: [{name: maxtext-gemma4}]
without: [hidden_act, normalize_embedding_logits, rope_theta, rope_scaling]
derived:
  cycle: 5 if model_name == 'gemma4-e2b' else 6
config:
  hidden_activation: activation
  sliding_window: sliding_window_size
  layer_types:
    each_layer: "'full_attention' if (layer + 1) % cycle == 0 else 'sliding_attention'"
  global_head_dim: global_head_dim if global_head_dim > 0 else head_dim
  num_global_key_value_heads: global_num_kv_heads if global_num_kv_heads > 0 else num_kv_heads
  attention_k_eq_v: share_kv_projections
  # MaxText caps only the logits of a tied head.
  final_logit_softcapping: final_logits_soft_cap if logits_via_embedding and final_logits_soft_cap != 0 else null
  hidden_size_per_layer_input: hidden_size_per_layer_input
  enable_moe_block: num_experts > 1
  rope_parameters:
    sliding_attention:
      rope_type: "'default'"
      rope_theta: local_rope_max_timescale if local_rope_max_timescale > 0 else rope_max_timescale
    full_attention:
      rope_type: "'proportional'"
      partial_rotary_factor: global_rope_proportion
      rope_theta: global_rope_max_timescale if global_rope_max_timescale > 0 else rope_max_timescale
only:
  mlp_activations: [[gelu, linear]]
  normalization_layer_epsilon: [1.0e-6]  # The norms inside a layer take no other.
  rope_type: [default]
  use_post_attn_norm: [true]
  use_post_ffw_norm: [true]
  final_logits_soft_cap: any
  use_qk_norm: any  # The layers always have these norms.
  v_norm_with_scale: [false]
  local_rope_proportion: [1]
  rope_linear_scaling_factor: [1]
cases:
  - when: decoder_block == 'gemma4'
    only: {share_kv_projections: any, num_experts: any, shared_experts: any}
  - when: decoder_block == 'gemma4' and num_experts > 1
    config:
      num_experts: num_experts
      top_k_experts: num_experts_per_tok
      moe_intermediate_size: moe_mlp_dim
    only: {shared_experts: [1], norm_topk_prob: [true]}
  - when: decoder_block == 'gemma4_small'
    config:
      num_kv_shared_layers: num_kv_shared_layers
      use_double_wide_mlp: use_double_wide_mlp
    only: {num_kv_shared_layers: any, hidden_size_per_layer_input: any}
  - when: decoder_block == 'gemma4_small' and hidden_size_per_layer_input > 0
    config: {vocab_size_per_layer_input: vocab_size_per_layer_input}
refuse:
  - key: normalize_embedding_logits
    when: logits_via_embedding and not normalize_embedding_logits
    because: in a tied head it must cancel the embedding's scale
  - {key: sliding_window_size, when: sliding_window_size < 1, because: the sliding layers need a window}
  - key: model_name
    when: global_rope_proportion < 1 and model_name not in ['gemma4-26b', 'gemma4-31b', 'gemma4-e2b', 'gemma4-e4b']
    because: under any name but Gemma 4's own, global_rope_proportion turns other pairs than in transformers
  - key: base_num_decoder_layers
    when: num_decoder_layers % cycle != 0
    because: transformers makes the last layer a global one, so the layers must fill whole cycles
  - key: global_num_kv_heads
    when: global_num_kv_heads not in [0, num_kv_heads] and not share_kv_projections
    because: transformers gives the global layers their own key heads only with share_kv_projections
notices:
  - {when: use_multimodal, text: "The run was multimodal, and only its text model is exported."}
presets:
  shared:
    head_dim: 256
    vocab_size: 262144
    normalization_layer_epsilon: 1.0e-6
    use_post_attn_norm: true
    use_post_ffw_norm: true
    mlp_activations: [gelu, linear]
    logits_via_embedding: true
    final_logits_soft_cap: 30
    v_norm_with_scale: false
    global_head_dim: 512
    rope_max_timescale: 1000000
    local_rope_max_timescale: 10000
    global_rope_max_timescale: 1000000
    local_rope_proportion: 1
    global_rope_proportion: 0.25
  gemma4-26b:
    {decoder_block: gemma4, base_emb_dim: 2816, base_num_query_heads: 16, base_num_kv_heads: 8, base_mlp_dim: 2112,
     base_moe_mlp_dim: 704, base_num_decoder_layers: 30, sliding_window_size: 1024, share_kv_projections: true,
     global_num_kv_heads: 2, num_experts: 128, num_experts_per_tok: 8, shared_experts: 1, norm_topk_prob: true,
     published_context: 262144}
  gemma4-31b:
    {decoder_block: gemma4, base_emb_dim: 5376, base_num_query_heads: 32, base_num_kv_heads: 16, base_mlp_dim: 21504,
     base_num_decoder_layers: 60, sliding_window_size: 1024, share_kv_projections: true, global_num_kv_heads: 4,
     published_context: 262144}
  gemma4-e2b:
    {decoder_block: gemma4_small, base_emb_dim: 1536, base_num_query_heads: 8, base_num_kv_heads: 1, base_mlp_dim: 6144,
     base_num_decoder_layers: 35, sliding_window_size: 512, num_kv_shared_layers: 20, hidden_size_per_layer_input: 256,
     vocab_size_per_layer_input: 262144, use_double_wide_mlp: true, published_context: 131072}
  gemma4-e4b:
    {like: gemma4-e2b, base_emb_dim: 2560, base_num_kv_heads: 2, base_mlp_dim: 10240, base_num_decoder_layers: 42,
     num_kv_shared_layers: 18, use_double_wide_mlp: false}
