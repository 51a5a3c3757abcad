# DeepSeek V2 and V3, and Kimi K2. common.yaml explains the sections.
decoder_blocks: [deepseek]
mappings: [{name: maxtext-deepseek}]
without: [head_dim]
derived:
  # MaxText routes as V3 does only under these names.
  is_v3: >-
    model_name in ['deepseek3-671b', 'deepseek3-671b-2dfsdp', 'deepseek3-671b-batchsplit', 'deepseek3-671b-lineage',
    'deepseek3-test', 'deepseek3-tiny', 'kimi-k2-1t']
  # MaxText does that under any rope_type.
  scales_softmax: max_position_embeddings > original_max_position_embeddings and mscale != 0
  # How often the slowest pair of plain RoPE turns within the original context, at the least. 7 exceeds 2 pi.
  fewest_turns: original_max_position_embeddings / (7 * rope_max_timescale)
config:
  max_position_embeddings: max_position_embeddings
  q_lora_rank: q_lora_rank if q_lora_rank > 0 else null
  kv_lora_rank: kv_lora_rank
  qk_nope_head_dim: qk_nope_head_dim
  qk_rope_head_dim: qk_rope_head_dim
  v_head_dim: v_head_dim
  first_k_dense_replace: first_num_dense_layers
  moe_intermediate_size: moe_mlp_dim
  n_routed_experts: num_experts
  n_shared_experts: shared_experts
  num_experts_per_tok: num_experts_per_tok
  routed_scaling_factor: routed_scaling_factor
  norm_topk_prob: routed_score_func == 'sigmoid'  # MaxText's key of this name is not read here.
  n_group: 1
  topk_group: 1
only:
  attention_type: [mla]
  normalization_layer_epsilon: [1.0e-6]  # transformers gives the two low-rank norms no other.
  num_experts: any
  shared_experts: any
  first_num_dense_layers: any
  routed_scaling_factor: any
cases:
  - when: rope == 'yarn'
    only: {rope_attention_scaling: [false]}
  # transformers scales the softmax only under rope_scaling. YaRN slows no pair that turns more than beta_fast times.
  - when: rope == 'default' and scales_softmax
    config:
      rope_scaling:
        rope_type: "'yarn'"
        factor: rope_factor
        original_max_position_embeddings: original_max_position_embeddings
        beta_fast: fewest_turns
        beta_slow: fewest_turns / 2
    only: {rope_linear_scaling_factor: [1]}
  - when: scales_softmax
    config: {rope_scaling.mscale: mscale, rope_scaling.mscale_all_dim: mscale}
  - when: rope == 'yarn' and not scales_softmax
    config: {rope_scaling.mscale: 0.0, rope_scaling.mscale_all_dim: 0.0, rope_scaling.attention_factor: 1.0}
  - when: is_v3
    config: {model_type: "'deepseek_v3'", rope_interleave: rope == 'yarn' and rope_interleave}
    only: {routed_score_func: [sigmoid], routed_bias: [true], n_routing_groups: any}
  - when: is_v3 and n_routing_groups != -1
    config: {n_group: n_routing_groups, topk_group: topk_routing_group}
  - when: not is_v3
    config: {model_type: "'deepseek_v2'", topk_method: "'greedy'", scoring_func: routed_score_func}
    only: {routed_score_func: [softmax], rope_interleave: [true]}
refuse:
  - key: rope_type
    when: rope == 'default' and not is_v3
    because: plain RoPE turns the two halves of a head, and the V2 class of transformers only neighbouring pairs
  - key: rope_factor
    when: scales_softmax and rope_factor < 1
    because: transformers scales the softmax only for a factor of at least 1
notices:
  - when: rope == 'default' and scales_softmax
    text: >-
      The run had plain RoPE, but MaxText still scaled its softmax by mscale. config.json says that as a YaRN
      whose betas are so small that it changes no frequency.
presets:
  shared:
    decoder_block: deepseek
    normalization_layer_epsilon: 1.0e-6
    mlp_activations: [silu, linear]
    logits_via_embedding: false
    attention_type: mla
    qk_nope_head_dim: 128
    qk_rope_head_dim: 64
    v_head_dim: 128
    rope_type: yarn
    original_max_position_embeddings: 4096
  deepseek2-16b:
    {base_emb_dim: 2048, base_num_query_heads: 16, base_num_kv_heads: 16, base_mlp_dim: 10944, base_moe_mlp_dim: 1408,
     base_num_decoder_layers: 27, vocab_size: 102400, q_lora_rank: 0, kv_lora_rank: 512, rope_max_timescale: 10000,
     max_position_embeddings: 163840, rope_factor: 40, beta_fast: 32, mscale: 0.707, rope_interleave: true,
     rope_truncate: true, rope_attention_scaling: false, num_experts: 64, num_experts_per_tok: 6, shared_experts: 2,
     first_num_dense_layers: 1, routed_score_func: softmax, routed_bias: false, routed_scaling_factor: 1}
  deepseek2-236b:
    {like: deepseek2-16b, base_emb_dim: 5120, base_num_query_heads: 128, base_num_kv_heads: 128, base_mlp_dim: 12288,
     base_moe_mlp_dim: 1536, base_num_decoder_layers: 60, q_lora_rank: 1536, num_experts: 160,
     routed_scaling_factor: 16}
  deepseek3-671b:
    {base_emb_dim: 7168, base_num_query_heads: 128, base_num_kv_heads: 128, base_mlp_dim: 18432, base_moe_mlp_dim: 2048,
     base_num_decoder_layers: 61, vocab_size: 129280, q_lora_rank: 1536, kv_lora_rank: 512, rope_max_timescale: 10000,
     max_position_embeddings: 163840, rope_factor: 40, beta_fast: 32, mscale: 1, rope_interleave: true,
     rope_truncate: true, rope_attention_scaling: false, num_experts: 256, num_experts_per_tok: 8, shared_experts: 1,
     first_num_dense_layers: 3, routed_score_func: sigmoid, routed_bias: true, routed_scaling_factor: 2.5}
  deepseek3-671b-2dfsdp: {like: deepseek3-671b}
  deepseek3-671b-lineage: {like: deepseek3-671b, n_routing_groups: 8, topk_routing_group: 4, capacity_factor: 3}
  deepseek3-671b-batchsplit: {like: deepseek3-671b, n_routing_groups: 8, topk_routing_group: 4}
  kimi-k2-1t:
    {base_emb_dim: 7168, base_num_query_heads: 64, base_num_kv_heads: 64, base_mlp_dim: 18432, base_moe_mlp_dim: 2048,
     base_num_decoder_layers: 61, vocab_size: 163840, q_lora_rank: 1536, kv_lora_rank: 512, rope_max_timescale: 50000,
     max_position_embeddings: 131072, rope_factor: 32, beta_fast: 1, beta_slow: 1, mscale: 1, num_experts: 384,
     num_experts_per_tok: 8, shared_experts: 1, first_num_dense_layers: 1, routed_score_func: sigmoid,
     routed_bias: true, routed_scaling_factor: 2.827}
  deepseek3-tiny:
    {base_emb_dim: 64, base_num_query_heads: 4, base_num_kv_heads: 4, base_mlp_dim: 64, base_moe_mlp_dim: 64,
     base_num_decoder_layers: 61, vocab_size: 129280, q_lora_rank: 32, kv_lora_rank: 16, rope_max_timescale: 10000,
     max_position_embeddings: 163840, rope_factor: 40, beta_fast: 32, mscale: 1, num_experts: 16,
     num_experts_per_tok: 8, shared_experts: 1, first_num_dense_layers: 3, routed_score_func: sigmoid,
     routed_bias: true, routed_scaling_factor: 2.5}
  deepseek3-test:
    {like: deepseek3-tiny, base_emb_dim: 512, base_num_query_heads: 128, base_num_kv_heads: 128, base_mlp_dim: 18432,
     base_moe_mlp_dim: 512, q_lora_rank: 1536, kv_lora_rank: 512, num_experts: 256}
