# Gemma 3, with and without images. common.yaml explains the sections.
decoder_blocks: [gemma3]
mappings:
  - name: maxtext-gemma3-vision
    when: use_multimodal
    text_model_under: text_config
    config:
      tie_word_embeddings: logits_via_embedding
      vision_config:
        hidden_size: hidden_size_for_vit
        intermediate_size: intermediate_size_for_vit
        num_hidden_layers: num_hidden_layers_for_vit
        num_attention_heads: num_attention_heads_for_vit
        num_channels: num_channels_for_vit
        image_size: image_size_for_vit
        patch_size: patch_size_for_vit
        layer_norm_eps: normalization_layer_epsilon
  - {name: maxtext-gemma3}
without: [hidden_act, normalize_embedding_logits]
config:
  hidden_activation: activation
  sliding_window: sliding_window_size
  # MaxText caps only the logits of a tied head.
  final_logit_softcapping: final_logits_soft_cap if logits_via_embedding and final_logits_soft_cap != 0 else null
  rope_local_base_freq: local_rope_max_timescale if local_rope_max_timescale > 0 else rope_max_timescale
  query_pre_attn_scalar: base_emb_dim // base_num_query_heads if model_name == 'gemma3-27b' else head_dim
only:
  model_name: [gemma3-4b, gemma3-12b, gemma3-27b]  # The query's scale follows from the name.
  mlp_activations: [[gelu, linear]]
  normalization_layer_epsilon: [1.0e-6]  # The norms inside a layer take no other.
  rope_type: [default]
  use_post_attn_norm: [true]
  use_post_ffw_norm: [true]
  final_logits_soft_cap: any
  use_qk_norm: any  # The layers always have these norms.
cases:
  - when: use_multimodal
    only: {posemb_type_for_vit: [learn]}
refuse:
  - key: normalize_embedding_logits
    when: logits_via_embedding and not normalize_embedding_logits
    because: in a tied head it must cancel the embedding's scale
  - {key: sliding_window_size, when: sliding_window_size < 1, because: the sliding layers need a window}
  - key: conv_stride_for_vit
    when: use_multimodal and conv_stride_for_vit != patch_size_for_vit
    because: transformers steps by patch_size_for_vit
presets:
  shared:
    decoder_block: gemma3
    vocab_size: 262144
    normalization_layer_epsilon: 1.0e-6
    use_post_attn_norm: true
    use_post_ffw_norm: true
    mlp_activations: [gelu, linear]
    logits_via_embedding: true
    sliding_window_size: 1024
    rope_max_timescale: 1000000
    local_rope_max_timescale: 10000
    rope_linear_scaling_factor: 8
    image_size_for_vit: 896
    patch_size_for_vit: 14
    conv_stride_for_vit: 14
    num_channels_for_vit: 3
    hidden_size_for_vit: 1152
    intermediate_size_for_vit: 4304
    num_hidden_layers_for_vit: 27
    num_attention_heads_for_vit: 16
    published_context: 131072
  gemma3-4b:
    {base_emb_dim: 2560, base_num_query_heads: 8, base_num_kv_heads: 4, base_mlp_dim: 10240,
     base_num_decoder_layers: 34, head_dim: 256}
  gemma3-12b:
    {base_emb_dim: 3840, base_num_query_heads: 16, base_num_kv_heads: 8, base_mlp_dim: 15360,
     base_num_decoder_layers: 48, head_dim: 256}
  gemma3-27b:
    {base_emb_dim: 5376, base_num_query_heads: 32, base_num_kv_heads: 16, base_mlp_dim: 21504,
     base_num_decoder_layers: 62, head_dim: 128}
