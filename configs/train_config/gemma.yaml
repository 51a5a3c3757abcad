# Gemma 1. common.yaml explains the sections.
decoder_blocks: [gemma]
mappings: [{name: maxtext-gemma}]
without: [normalize_embedding_logits]
only:
  mlp_activations: [[gelu, linear]]
  normalization_layer_epsilon: [1.0e-6]  # The norms inside a layer take no other.
  rope_type: [default]
refuse:
  - key: normalize_embedding_logits
    when: logits_via_embedding and not normalize_embedding_logits
    because: in a tied head it must cancel the embedding's scale
presets:
  shared:
    decoder_block: gemma
    head_dim: 256
    vocab_size: 256128
    normalization_layer_epsilon: 1.0e-6
    mlp_activations: [gelu, linear]
    logits_via_embedding: true
    published_context: 8192
  gemma-2b:
    {base_emb_dim: 2048, base_num_query_heads: 8, base_num_kv_heads: 1, base_mlp_dim: 16384,
     base_num_decoder_layers: 18}
  gemma-7b:
    {base_emb_dim: 3072, base_num_query_heads: 16, base_num_kv_heads: 16, base_mlp_dim: 24576,
     base_num_decoder_layers: 28}
