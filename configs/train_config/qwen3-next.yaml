# Qwen3-Next, and the text model of Qwen 3.5. common.yaml explains the sections.
decoder_blocks: [qwen3_next, qwen3_5]
mappings:
  - {name: maxtext-qwen3-next, when: decoder_block == 'qwen3_next'}
  - {name: maxtext-qwen3.5, when: decoder_block == 'qwen3_5'}
without: [intermediate_size]
config:
  layer_types:
    each_layer: "'full_attention' if (layer + 1) % inhomogeneous_layer_cycle_interval == 0 else 'linear_attention'"
  full_attention_interval: inhomogeneous_layer_cycle_interval
  partial_rotary_factor: partial_rotary_factor
  linear_conv_kernel_dim: gdn_conv_kernel_dim
  linear_key_head_dim: gdn_key_head_dim
  linear_value_head_dim: gdn_value_head_dim
  linear_num_key_heads: gdn_num_key_heads
  linear_num_value_heads: gdn_num_value_heads
cases:
  - when: num_experts == 1
    config: {intermediate_size: mlp_dim}
  - when: decoder_block == 'qwen3_5' and num_experts == 1
    config: {model_type: "'qwen3_5_text'"}  # Factors of the attention alone do not show that it is dense.
  - when: num_experts > 1
    config:
      num_experts: num_experts
      num_experts_per_tok: num_experts_per_tok
      moe_intermediate_size: moe_mlp_dim
      shared_expert_intermediate_size: moe_mlp_dim
    only: {shared_experts: [1]}
  - when: decoder_block == 'qwen3_next'
    config: {norm_topk_prob: true}  # MaxText takes the softmax over the chosen experts, whatever its own flag says.
only:
  mlp_activations: [[silu, linear], [swish, linear]]  # The class uses the same one after its convolution.
  use_qk_norm_in_gdn: [true]
  rope_type: [default]
  rope_linear_scaling_factor: [1]
  partial_rotary_factor: any
  use_mrope: any  # Without images, the three parts of a position are equal, and that is plain RoPE.
  num_experts: any
refuse:
  - key: inhomogeneous_layer_cycle_interval
    when: inhomogeneous_layer_cycle_interval < 1
    because: a cycle has at least one layer
notices:
  - {when: use_multimodal, text: "The run was multimodal, and only its text model is exported."}
presets:
  shared:
    head_dim: 256
    normalization_layer_epsilon: 1.0e-6
    inhomogeneous_layer_cycle_interval: 4
    gdn_conv_kernel_dim: 4
    gdn_key_head_dim: 128
    gdn_value_head_dim: 128
    gdn_num_key_heads: 16
    rope_max_timescale: 10000000
    partial_rotary_factor: 0.25
    published_context: 262144
  qwen3-next-80b-a3b:
    {decoder_block: qwen3_next, base_emb_dim: 2048, base_num_query_heads: 16, base_num_kv_heads: 2, base_mlp_dim: 512,
     base_moe_mlp_dim: 512, base_num_decoder_layers: 48, vocab_size: 151936, gdn_num_value_heads: 32, num_experts: 512,
     num_experts_per_tok: 10, shared_experts: 1, norm_topk_prob: true}
  qwen3.5-35b-a3b:
    {like: qwen3-next-80b-a3b, decoder_block: qwen3_5, base_num_decoder_layers: 40, vocab_size: 248320, use_mrope: true,
     num_experts: 256, num_experts_per_tok: 8}
  qwen3.5-35b-a3b-fp8: {like: qwen3.5-35b-a3b, logits_via_embedding: false}
  qwen3.5-397b-a17b:
    {decoder_block: qwen3_5, base_emb_dim: 4096, base_num_query_heads: 32, base_num_kv_heads: 2, base_mlp_dim: 1024,
     base_moe_mlp_dim: 1024, base_num_decoder_layers: 60, vocab_size: 248320, gdn_num_value_heads: 64, use_mrope: true,
     num_experts: 512, num_experts_per_tok: 10, shared_experts: 1, norm_topk_prob: true}
  qwen3.5-397b-a17b-fp8: {like: qwen3.5-397b-a17b, logits_via_embedding: false}
  qwen3.5-9b:
    {decoder_block: qwen3_5, base_emb_dim: 4096, base_num_query_heads: 16, base_num_kv_heads: 4, base_mlp_dim: 12288,
     base_num_decoder_layers: 32, vocab_size: 248320, mlp_activations: [silu, linear], logits_via_embedding: false,
     normalize_embedding_logits: false, gdn_num_value_heads: 32, use_mrope: true}
  qwen3.8-2.4t-a95b:
    {decoder_block: qwen3_5, base_emb_dim: 8192, base_num_query_heads: 64, base_num_kv_heads: 4, base_mlp_dim: 2048,
     base_moe_mlp_dim: 2048, base_num_decoder_layers: 92, vocab_size: 248320, gdn_num_value_heads: 128,
     num_experts: 512, num_experts_per_tok: 10, shared_experts: 1, norm_topk_prob: true}
