# Llama 4's text model. common.yaml explains the sections.
decoder_blocks: [llama4]
mappings: [{name: maxtext-llama4}]
config:
  intermediate_size: moe_mlp_dim
  intermediate_size_mlp: mlp_dim
  num_local_experts: num_experts
  num_experts_per_tok: num_experts_per_tok
  interleave_moe_layer_step: interleave_moe_layer_step
  # An interval past the last layer leaves RoPE in all of them.
  no_rope_layer_interval: nope_layer_interval if nope_layer_interval > 0 else num_decoder_layers + 1
  use_qk_norm: use_qk_norm
  attention_chunk_size: chunk_attn_window_size
  attn_temperature_tuning: temperature_tuning
only:
  rope_type: [llama3.1]  # Only this one turns neighbouring pairs, as the class does.
  use_qk_norm: any
  nope_layer_interval: any
  temperature_tuning: any
  num_experts: any
  interleave_moe_layer_step: any
  shared_experts: [1]
  norm_topk_prob: [false]
refuse:
  - {key: chunk_attn_window_size, when: chunk_attn_window_size < 1, because: the chunked layers need a chunk size}
  - key: nope_layer_interval
    when: scan_layers and nope_layer_interval != inhomogeneous_layer_cycle_interval
    because: a scanned run can be exported only if that equals inhomogeneous_layer_cycle_interval
  - key: interleave_moe_layer_step
    when: interleave_moe_layer_step < 1 or scan_layers and inhomogeneous_layer_cycle_interval % interleave_moe_layer_step != 0
    because: scanned layers count anew in each cycle, so it must divide inhomogeneous_layer_cycle_interval
notices:
  - {when: use_multimodal, text: "The run was multimodal, and only its text model is exported."}
presets:
  shared:
    decoder_block: llama4
    base_emb_dim: 5120
    base_num_query_heads: 40
    base_num_kv_heads: 8
    base_moe_mlp_dim: 8192
    base_num_decoder_layers: 48
    vocab_size: 202048
    normalization_layer_epsilon: 1.0e-5
    mlp_activations: [silu, linear]
    chunk_attn_window_size: 8192
    nope_layer_interval: 4
    temperature_tuning: true
    inhomogeneous_layer_cycle_interval: 4
    rope_type: llama3.1
    rope_max_timescale: 500000
    num_experts_per_tok: 1
    shared_experts: 1
    published_context: 262144
  llama4-17b-16e:
    {base_mlp_dim: 8192, logits_via_embedding: false, use_qk_norm: true, num_experts: 16, interleave_moe_layer_step: 1}
  llama4-17b-128e:
    {base_mlp_dim: 16384, use_qk_norm: false, rope_use_scale: false, num_experts: 128, interleave_moe_layer_step: 2}
