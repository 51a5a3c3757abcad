# Llama 2 and 3, and MaxText's default model. common.yaml explains the sections.
decoder_blocks: [llama2]
mappings:
  - {name: maxtext-llama3.1, when: rope == 'llama3.1'}
  - {name: maxtext-llama, when: rope != 'llama3.1'}
only:
  rope_type: [default, llama3.1, yarn]
presets:
  shared:
    decoder_block: llama2
    head_dim: 128
    normalization_layer_epsilon: 1.0e-5
    mlp_activations: [silu, linear]
    logits_via_embedding: false
  llama2-7b:
    {base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 32, base_mlp_dim: 11008,
     base_num_decoder_layers: 32, vocab_size: 32000, published_context: 4096}
  llama2-13b:
    {base_emb_dim: 5120, base_num_query_heads: 40, base_num_kv_heads: 40, base_mlp_dim: 13824,
     base_num_decoder_layers: 40, vocab_size: 32000, published_context: 4096}
  llama2-70b:
    {base_emb_dim: 8192, base_num_query_heads: 64, base_num_kv_heads: 8, base_mlp_dim: 28672,
     base_num_decoder_layers: 80, vocab_size: 32000, published_context: 4096}
  llama3-8b:
    {base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 8, base_mlp_dim: 14336,
     base_num_decoder_layers: 32, vocab_size: 128256, rope_max_timescale: 500000, published_context: 8192}
  llama3-70b: {like: llama2-70b, vocab_size: 128256, rope_max_timescale: 500000, published_context: 8192}
  llama3-405b:
    {base_emb_dim: 16384, base_num_query_heads: 128, base_num_kv_heads: 8, base_mlp_dim: 53248,
     base_num_decoder_layers: 126, vocab_size: 128256, rope_max_timescale: 500000, published_context: 8192}
  llama3.1-8b: {like: llama3-8b, published_context: 131072}
  llama3.1-70b: {like: llama3-70b, published_context: 131072}
  llama3.1-405b: {like: llama3-405b, published_context: 131072}
  llama3.3-70b: {like: llama3.1-70b}
