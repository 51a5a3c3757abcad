# Qwen3, with and without experts. common.yaml explains the sections.
decoder_blocks: [qwen3, qwen3_moe]
mappings:
  - {name: maxtext-qwen3, when: decoder_block == 'qwen3'}
  - {name: maxtext-qwen3-moe, when: decoder_block == 'qwen3_moe'}
only:
  use_qk_norm: [true]
cases:
  - when: decoder_block == 'qwen3_moe'
    config:
      num_experts: num_experts
      num_experts_per_tok: num_experts_per_tok
      moe_intermediate_size: moe_mlp_dim
      norm_topk_prob: true  # MaxText takes the softmax over the chosen experts, whatever its own flag says.
    only: {num_experts: any}
  # Without images, the three parts of a position are equal, and that is plain RoPE.
  - when: use_multimodal and use_mrope
    only: {use_mrope: any, rope_type: [default]}
notices:
  - {when: use_multimodal, text: "The run was multimodal, and only its text model is exported."}
presets:
  shared:
    head_dim: 128
    normalization_layer_epsilon: 1.0e-6
    mlp_activations: [silu, linear]
    use_qk_norm: true
  qwen3-0.6b:
    {decoder_block: qwen3, base_emb_dim: 1024, base_num_query_heads: 16, base_num_kv_heads: 8, base_mlp_dim: 3072,
     base_num_decoder_layers: 28, vocab_size: 151936, logits_via_embedding: true, normalize_embedding_logits: false,
     rope_max_timescale: 1000000, published_context: 40960}
  qwen3-1.7b: {like: qwen3-0.6b, base_emb_dim: 2048, base_mlp_dim: 6144}
  qwen3-1.7b-base: {like: qwen3-1.7b, published_context: 32768}
  qwen3-4b:
    {like: qwen3-0.6b, base_emb_dim: 2560, base_num_query_heads: 32, base_mlp_dim: 9728, base_num_decoder_layers: 36}
  qwen3-4b-base: {like: qwen3-4b, published_context: 32768}
  qwen3-4b-thinking-2507: {like: qwen3-4b, rope_max_timescale: 5000000, published_context: 262144}
  qwen3-8b: {like: qwen3-4b, base_emb_dim: 4096, base_mlp_dim: 12288, logits_via_embedding: false}
  qwen3-8b-base: {like: qwen3-8b, published_context: 32768}
  qwen3-14b:
    {like: qwen3-8b, base_emb_dim: 5120, base_num_query_heads: 40, base_mlp_dim: 17408, base_num_decoder_layers: 40}
  qwen3-14b-base: {like: qwen3-14b, published_context: 32768}
  qwen3-32b: {like: qwen3-14b, base_num_query_heads: 64, base_mlp_dim: 25600, base_num_decoder_layers: 64}
  qwen3-30b-a3b:
    {decoder_block: qwen3_moe, base_emb_dim: 2048, base_num_query_heads: 32, base_num_kv_heads: 4, base_mlp_dim: 768,
     base_moe_mlp_dim: 768, base_num_decoder_layers: 48, vocab_size: 151936, rope_max_timescale: 10000000,
     num_experts: 128, num_experts_per_tok: 8, norm_topk_prob: true, published_context: 262144}
  qwen3-30b-a3b-base: {like: qwen3-30b-a3b, rope_max_timescale: 1000000, published_context: 32768}
  qwen3-235b-a22b:
    {like: qwen3-30b-a3b, base_emb_dim: 4096, base_num_query_heads: 64, base_mlp_dim: 1536, base_moe_mlp_dim: 1536,
     base_num_decoder_layers: 94, rope_max_timescale: 5000000}
  qwen3-480b-a35b:
    {decoder_block: qwen3_moe, base_emb_dim: 6144, base_num_query_heads: 96, base_num_kv_heads: 8, base_mlp_dim: 2560,
     base_moe_mlp_dim: 2560, base_num_decoder_layers: 62, vocab_size: 151936, rope_max_timescale: 10000000,
     num_experts: 160, num_experts_per_tok: 8, norm_topk_prob: true, published_context: 262144}
  qwen3-vl-2b:
    {like: qwen3-1.7b, rope_max_timescale: 5000000, use_mrope: true, use_multimodal: true, published_context: 262144}
  qwen3-vl-4b: {like: qwen3-4b-thinking-2507, use_mrope: true, use_multimodal: true}
  weaver-mini:
    {decoder_block: qwen3, base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 8, base_mlp_dim: 12288,
     base_num_decoder_layers: 36, vocab_size: 151936, logits_via_embedding: false, rope_max_timescale: 5000000,
     use_mrope: true, use_multimodal: true}
  weaver-max:
    {like: weaver-mini, base_emb_dim: 5120, base_num_query_heads: 64, base_mlp_dim: 25600, base_num_decoder_layers: 64}
  qwen3-vl-30b-a3b:
    {like: qwen3-30b-a3b, scan_layers: false, rope_max_timescale: 5000000, use_mrope: true, use_multimodal: true}
  qwen3-omni-30b-a3b:
    {decoder_block: qwen3_moe, scan_layers: false, base_emb_dim: 2048, base_num_query_heads: 32, base_num_kv_heads: 4,
     base_mlp_dim: 768, base_moe_mlp_dim: 768, base_num_decoder_layers: 48, vocab_size: 152064,
     rope_max_timescale: 1000000, use_mrope: true, max_position_embeddings: 65536, num_experts: 128,
     num_experts_per_tok: 8, norm_topk_prob: true, use_multimodal: true}
