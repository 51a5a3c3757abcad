# Mixtral. common.yaml explains the sections.
decoder_blocks: [mixtral]
mappings: [{name: maxtext-mixtral}]
config:
  num_local_experts: num_experts
  num_experts_per_tok: num_experts_per_tok
  sliding_window: null
only:
  num_experts: any
presets:
  shared:
    decoder_block: mixtral
    base_num_kv_heads: 8
    head_dim: 128
    normalization_layer_epsilon: 1.0e-5
    mlp_activations: [silu, linear]
    logits_via_embedding: false
    rope_max_timescale: 1000000
    num_experts: 8
    num_experts_per_tok: 2
  mixtral-8x7b:
    {base_emb_dim: 4096, base_num_query_heads: 32, base_mlp_dim: 14336, base_moe_mlp_dim: 14336,
     base_num_decoder_layers: 32, vocab_size: 32000, published_context: 32768}
  mixtral-8x22b:
    {base_emb_dim: 6144, base_num_query_heads: 48, base_mlp_dim: 16384, base_moe_mlp_dim: 16384,
     base_num_decoder_layers: 56, vocab_size: 32768, published_context: 65536}
