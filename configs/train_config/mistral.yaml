# Mistral. common.yaml explains the sections.
decoder_blocks: [mistral]
mappings: [{name: maxtext-mistral}]
config:
  sliding_window: null
presets:
  mistral-7b:
    {decoder_block: mistral, base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 8, base_mlp_dim: 14336,
     base_num_decoder_layers: 32, head_dim: 128, vocab_size: 32000, normalization_layer_epsilon: 1.0e-5,
     mlp_activations: [silu, linear], logits_via_embedding: false, rope_max_timescale: 1000000,
     published_context: 32768}
