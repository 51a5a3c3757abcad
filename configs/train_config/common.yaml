# How a MaxText run's settings become a config, as of MaxText 0.2.7. This file holds for every run, and each of the
# others adds one family. Values under `derived` and `config`, and each `when`, are expressions over the settings.
#
#   decoder_blocks  the values of decoder_block that the file is for
#   mappings        the first whose `when` holds is taken, unless the user asks for another that holds too
#   derived         names for values that several expressions need
#   config          config.json's values; a dotted key reaches into an object, and `each_layer` gives a list
#   cases           more `config` and `only`, for the runs in which `when` holds
#   without         the keys of the common config that the family's class does not have
#   only            the values of a setting that transformers can follow; `any` lifts a common limit
#   refuse          other runs that it cannot follow
#   notices         what the user should know about a run
#   presets         what each model_name sets: all of `shared`, all of the preset that it is `like`, and its own

# Every setting that bears on the model, with its default. No other is ever read, and a default gives the type.
defaults:
  model_name: default
  override_model_config: false
  decoder_block: llama2
  scan_layers: true
  max_target_length: 2048
  published_context: 0  # Not MaxText's: the context of the published model, which no weight depends on.

  # Sizes
  global_parameter_scale: 1
  base_emb_dim: 2048
  base_num_query_heads: 16
  base_num_kv_heads: 16
  base_mlp_dim: 7168
  base_moe_mlp_dim: -1
  base_num_decoder_layers: 16
  head_dim: 128
  vocab_size: 32000

  # Norms, MLP and head
  normalization_layer_epsilon: 1.0e-5
  use_post_attn_norm: false
  use_post_ffw_norm: false
  mlp_activations: [silu, linear]
  mlp_activations_limit: -1.0
  mlp_bias: false
  logits_via_embedding: false
  normalize_embedding_logits: true
  final_logits_soft_cap: 0.0

  # Attention
  attention_type: global
  attention_bias: false
  attention_sink: false
  attention_output_dim: -1
  attn_logits_soft_cap: 0.0
  sliding_window_size: 0
  chunk_attn_window_size: 0
  use_qk_norm: false
  qk_norm_with_scale: true
  v_norm_with_scale: true
  share_kv_projections: false
  global_head_dim: 0
  global_num_kv_heads: 0
  num_kv_shared_layers: 0
  nope_layer_interval: -1
  temperature_tuning: false
  inhomogeneous_layer_cycle_interval: 1
  q_lora_rank: 0
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  gdn_conv_kernel_dim: 4
  gdn_key_head_dim: 128
  gdn_value_head_dim: 128
  gdn_num_key_heads: 16
  gdn_num_value_heads: 32
  use_qk_norm_in_gdn: true

  # Positions
  rope_type: default
  rope_min_timescale: 1.0
  rope_max_timescale: 10000.0
  local_rope_max_timescale: -1.0
  global_rope_max_timescale: -1.0
  rope_linear_scaling_factor: 1.0
  rope_use_scale: true
  partial_rotary_factor: 1.0
  local_rope_proportion: 1.0
  global_rope_proportion: 0.25
  use_mrope: false
  max_position_embeddings: 163840
  original_max_position_embeddings: 4096
  rope_factor: 40.0
  beta_fast: 32.0
  beta_slow: 1.0
  mscale: 1.0
  rope_interleave: true
  rope_truncate: true
  rope_attention_scaling: false
  use_untrainable_positional_embedding: false
  trainable_position_size: -1

  # Experts
  num_experts: 1
  num_experts_per_tok: 1
  shared_experts: 0
  first_num_dense_layers: 0
  interleave_moe_layer_step: 1
  routed_score_func: ""
  routed_bias: false
  routed_scaling_factor: 1.0
  n_routing_groups: -1
  topk_routing_group: -1
  norm_topk_prob: false
  capacity_factor: -1.0
  use_random_routing: false
  first_num_hash_layers: 0
  moe_expert_input_dim: -1
  moe_router_input_dim: -1

  # Gemma 4's small models
  hidden_size_per_layer_input: 0
  vocab_size_per_layer_input: 0
  use_double_wide_mlp: false

  # Images
  use_multimodal: false
  image_size_for_vit: 896
  patch_size_for_vit: 14
  conv_stride_for_vit: 14
  num_channels_for_vit: 3
  hidden_size_for_vit: 1408
  intermediate_size_for_vit: 5632
  num_hidden_layers_for_vit: 34
  num_attention_heads_for_vit: 16
  posemb_type_for_vit: learn

  # Other architectures
  training_objective: causal_lm
  use_m3_model: false
  moba: false
  use_indexer: false
  mhc_expansion_rate: 1
  engram_layers: []
  use_ple_layer: false
  weight_sparsity_n: 0

  # LoRA
  lora.lora_alpha: 0.0
  lora.lora_weight_qtype: ""

# A wrong value of one of these cannot go unnoticed, since the shapes show it.
sizes:
  [base_emb_dim, base_num_query_heads, base_num_kv_heads, base_mlp_dim, base_moe_mlp_dim, base_num_decoder_layers,
   head_dim, vocab_size, num_experts]

# MaxText's other keys that are spelt almost like one of those, and are therefore no misspelling.
lookalikes: [lora_rank, o_lora_rank, out_hidden_size_for_vit]

# Keys of config.json that someone may write among the settings, where they would be passed over.
of_transformers: [model_type, hidden_size, num_hidden_layers, rope_theta, rope_scaling, rms_norm_eps]

# MaxText works these out, so only what it saves or logs has them all.
only_in_record: [emb_dim, num_decoder_layers]

# MaxText needs these from a file, so one that has them all is a copy of base.yml rather than a list of arguments.
only_in_base_yml: [logical_axis_rules, mesh_axes, decoder_block, base_emb_dim, rope_max_timescale]

# A distillation run gives this section to MaxText as the arguments of the model that it trains.
student_section: student_overrides

# Sections whose settings are for another model than the trained one. In any other, a setting is misplaced.
of_other_models: [teacher_overrides, vllm_additional_config, vllm_hf_overrides]

# A log shows a choice by its name in MaxText's code. These are the values that differ from theirs.
logged_names: {llama3_1: llama3.1}

# MaxText's own files lie in a folder whose path ends like this, in capitals or not. Its presets lie further below.
installed_in: maxtext/configs
preset_folders: [models, models/deprecated]

# Its other files that base_config may name without their being at hand, with what each sets about the model.
bundled_files:
  base.yml: {}
  post_train/sft.yml: {}
  post_train/sft-vision-chartqa.yml: &with_images {use_multimodal: true}
  post_train/sft-vision-chartnet.yml: *with_images
  post_train/sft-vision-coco-captions.yml: *with_images
  post_train/sft-vision-slidevqa.yml: *with_images
  post_train/dpo.yml: {model_name: qwen3-0.6b, max_target_length: 512}
  post_train/rl.yml: {max_target_length: 1024}
  post_train/rl_mt_jt.yml: {}
  post_train/distillation.yml: &distilled {student_overrides.model_name: llama3.1-8b}
  post_train/distillation-sft.yml: *distilled
  inference/inference.yml: {}
  inference/inference_jetstream.yml: {}

derived:
  # Each doubling of global_parameter_scale goes, in turn, to the heads and the MLP, to the width, and to the depth.
  depth_scale: 1 if global_parameter_scale < 8 else 2 if global_parameter_scale < 64 else 4 if global_parameter_scale < 512 else 8
  doublings_left: global_parameter_scale // (depth_scale * depth_scale * depth_scale)
  head_scale: depth_scale * min(doublings_left, 2)
  emb_dim: base_emb_dim * depth_scale * (2 if doublings_left == 4 else 1)
  num_query_heads: base_num_query_heads * head_scale
  num_kv_heads: base_num_kv_heads * head_scale
  mlp_dim: base_mlp_dim * head_scale
  moe_mlp_dim: base_moe_mlp_dim * head_scale
  num_decoder_layers: base_num_decoder_layers * depth_scale
  # These presets choose their RoPE by their name alone.
  rope: "'llama3.1' if model_name in ['llama3.1-8b', 'llama3.1-70b', 'llama3.1-405b'] else rope_type"
  # MaxText's gelu is the tanh form.
  activation: "'gelu_pytorch_tanh' if mlp_activations[0] == 'gelu' else 'relu' if mlp_activations[0] == 'relu' else 'silu'"
  # Outside YaRN MaxText never reads max_position_embeddings, and its default is DeepSeek's.
  context: >-
    max_position_embeddings if rope == 'yarn' or max_position_embeddings != 163840
    else max(published_context, max_target_length)

config:
  vocab_size: vocab_size
  hidden_size: emb_dim
  intermediate_size: mlp_dim
  num_hidden_layers: num_decoder_layers
  num_attention_heads: num_query_heads
  num_key_value_heads: num_kv_heads
  head_dim: head_dim
  hidden_act: activation
  rms_norm_eps: normalization_layer_epsilon
  tie_word_embeddings: logits_via_embedding
  max_position_embeddings: context
  rope_theta: rope_max_timescale
  rope_scaling: null

cases:
  - when: logits_via_embedding
    config: {normalize_embedding_logits: normalize_embedding_logits}
  - when: rope == 'default' and rope_linear_scaling_factor != 1
    config:
      rope_scaling: {rope_type: "'linear'", factor: rope_linear_scaling_factor}
  - when: rope == 'llama3.1' and rope_use_scale
    config:
      rope_scaling:
        rope_type: "'llama3'"
        factor: 8.0
        low_freq_factor: 1.0
        high_freq_factor: 4.0
        original_max_position_embeddings: 8192
  - when: rope == 'yarn'
    config:
      rope_scaling:
        rope_type: "'yarn'"
        factor: rope_factor
        original_max_position_embeddings: original_max_position_embeddings
        beta_fast: beta_fast
        beta_slow: beta_slow
        truncate: rope_truncate
  - when: rope == 'yarn' and not rope_attention_scaling and decoder_block != 'deepseek'
    config: {rope_scaling.attention_factor: 1.0}

only:
  global_parameter_scale: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]
  use_post_attn_norm: [false]
  use_post_ffw_norm: [false]
  mlp_activations: [[silu, linear], [swish, linear], [gelu, linear], [relu, linear]]
  mlp_activations_limit: [-1, 0]
  mlp_bias: [false]
  final_logits_soft_cap: [0]
  attention_type: [global]
  attention_bias: [false]
  attention_sink: [false]
  attn_logits_soft_cap: [0]
  use_qk_norm: [false]
  qk_norm_with_scale: [true]
  share_kv_projections: [false]
  num_kv_shared_layers: [0]
  nope_layer_interval: [-1, 0]
  temperature_tuning: [false]
  rope_type: [default, yarn]
  rope_min_timescale: [1]
  partial_rotary_factor: [1]
  use_mrope: [false]
  use_untrainable_positional_embedding: [false]
  trainable_position_size: [-1, 0]
  num_experts: [1]
  shared_experts: [0]
  first_num_dense_layers: [0]
  interleave_moe_layer_step: [1]
  routed_score_func: [""]
  routed_bias: [false]
  routed_scaling_factor: [1]
  n_routing_groups: [-1]
  use_random_routing: [false]
  first_num_hash_layers: [0]
  hidden_size_per_layer_input: [0]
  training_objective: [causal_lm]
  use_m3_model: [false]
  moba: [false]
  use_indexer: [false]
  mhc_expansion_rate: [1]
  engram_layers: [[]]
  use_ple_layer: [false]
  weight_sparsity_n: [0]  # The run masks its weights as it uses them.

refuse:
  - key: base_num_decoder_layers
    when: not 0 < num_decoder_layers <= 10000
    because: a model has from 1 to 10,000 layers
  - key: rope_interleave
    when: rope == 'yarn' and rope_interleave and decoder_block != 'deepseek'
    because: with rope_type=yarn, transformers turns neighbouring pairs only in DeepSeek
  - key: rope_linear_scaling_factor
    when: rope_linear_scaling_factor != 1 and (rope != 'default' or use_mrope)
    because: it goes only with plain RoPE
  - key: attention_output_dim
    when: attention_output_dim not in [-1, emb_dim]
    because: &own_width transformers takes the model's own width there
  - {key: moe_expert_input_dim, when: "moe_expert_input_dim not in [-1, emb_dim]", because: *own_width}
  - {key: moe_router_input_dim, when: "moe_router_input_dim not in [-1, emb_dim]", because: *own_width}

notices:
  - when: num_experts > 1 and capacity_factor > 0
    text: The run's capacity_factor could drop tokens at a full expert. transformers never drops any.
