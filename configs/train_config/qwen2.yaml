# Qwen 2.5. common.yaml explains the sections.
decoder_blocks: [qwen2]
mappings: [{name: maxtext-qwen2}]
only:
  attention_bias: [true]
presets:
  shared:
    decoder_block: qwen2
    head_dim: 128
    normalization_layer_epsilon: 1.0e-6
    mlp_activations: [silu, linear]
    normalize_embedding_logits: false
    attention_bias: true
    use_qk_norm: false
    rope_max_timescale: 1000000
    published_context: 32768
  qwen2.5-1.5b:
    {base_emb_dim: 1536, base_num_query_heads: 12, base_num_kv_heads: 2, base_mlp_dim: 8960,
     base_num_decoder_layers: 28, vocab_size: 151936, logits_via_embedding: true}
  qwen2.5-7b:
    {base_emb_dim: 3584, base_num_query_heads: 28, base_num_kv_heads: 4, base_mlp_dim: 18944,
     base_num_decoder_layers: 28, vocab_size: 152064, logits_via_embedding: false}
  qwen2.5-14b:
    {base_emb_dim: 5120, base_num_query_heads: 40, base_num_kv_heads: 8, base_mlp_dim: 13824,
     base_num_decoder_layers: 48, vocab_size: 152064, logits_via_embedding: false}
