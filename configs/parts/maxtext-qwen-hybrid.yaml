# What MaxText's Qwen3-Next and Qwen3.5 share: cycles of gated delta layers that end in one with full attention.
# A family adds the delta layers' input projections. It goes after parts/maxtext-base and parts/maxtext-experts.
version: 1
text:
  moe: mlp.routed_experts
  full: attention.attention
sizes:
  cycle: full_attention_interval
  e: num_experts
  f: shared_expert_intermediate_size
  lg: linear_num_key_heads
  lk: linear_key_head_dim
  lh: linear_num_value_heads
  lv: linear_value_head_dim
  taps: linear_conv_kernel_dim
  channels: null
  two: 2
stacks:
  layer:
    kinds:
      full: layer_types[layer] == 'full_attention' if layer_types != null else (layer + 1) % full_attention_interval == 0
      linear: layer_types[layer] != 'full_attention' if layer_types != null else (layer + 1) % full_attention_interval != 0
      moe: true
    places:
      - {from: decoder.layers.local_layers., axis: 1, slot_axis: 2, cycle: cycle, kind: linear, reverse: true}
      - {from: decoder.layers.global_layer., axis: 1, slot: last, cycle: cycle, kind: full, reverse: true}
      - {from: decoder.layers_remainder.local_layers., axis: 1, last: true, kind: linear, reverse: true}
      # param_scan_axis=0
      - {from: decoder.layers.local_layers., axis: 0, slot_axis: 1, cycle: cycle, kind: linear}
      - {from: decoder.layers.global_layer., axis: 0, slot: last, cycle: cycle, kind: full}
      - {from: decoder.layers_remainder.local_layers., axis: 0, last: true, kind: linear}
      # Scanned, with a name for each layer of the cycle.
      - {from: "decoder.layers.layer_{slot}.", axis: 1, cycle: cycle}
      - from: decoder.layers_{layer}.
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  # Both sides store these norms around 0.
  - {in: layer, from: input_layernorm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_attention_layernorm.scale, to: post_attention_layernorm.weight, axes: d -> d}

  # Each head has its query and then its gate.
  - {in: layer, kind: full, from: "${full}.query.kernel", to: self_attn.q_proj.weight, axes: d h (two hd) -> (h two hd) d, tp: h}
  - {in: layer, kind: full, from: "${full}.key.kernel", to: self_attn.k_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, kind: full, from: "${full}.value.kernel", to: self_attn.v_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, kind: full, from: "${full}.out.kernel", to: self_attn.o_proj.weight, axes: (h hd) d -> d (h hd), tp: h}
  - {in: layer, kind: full, from: "${full}.query_norm.scale", to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, kind: full, from: "${full}.key_norm.scale", to: self_attn.k_norm.weight, axes: hd -> hd}

  - in: layer
    kind: linear
    from: attention.conv1d.kernel
    to: linear_attn.conv1d.weight
    axes: taps 1 channels -> channels 1 taps
    implies: {channels: 2 * lg * lk + lh * lv}
  - {in: layer, kind: linear, from: attention.A_log, to: linear_attn.A_log, axes: lh -> lh}
  - {in: layer, kind: linear, from: attention.dt_bias, to: linear_attn.dt_bias, axes: lh -> lh}
  - {in: layer, kind: linear, from: attention.norm.rms_norm.scale, to: linear_attn.norm.weight, axes: lv -> lv}
  # transformers splits the rows of this one, and gathers the result.
  - {in: layer, kind: linear, from: attention.out_proj.kernel, to: linear_attn.out_proj.weight, axes: (lh lv) d -> d (lh lv), tp: d}

  - {in: layer, kind: moe, from: mlp.shared_expert.wi_0.kernel, to: mlp.shared_expert.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: moe, from: mlp.shared_expert.wi_1.kernel, to: mlp.shared_expert.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: moe, from: mlp.shared_expert.wi.kernel, to: "mlp.shared_expert.{gate_up}_proj.weight", axes: d gate_up f -> f d, tp: f}
  - {in: layer, kind: moe, from: mlp.shared_expert.wo.kernel, to: mlp.shared_expert.down_proj.weight, axes: f d -> d f, tp: f}
  - {in: layer, kind: moe, from: mlp.shared_expert_gate.kernel, to: mlp.shared_expert_gate.weight, axes: d 1 -> 1 d}
adjust:
  # With a tied head MaxText divides the logits by sqrt(d), unless the run turned that off. The norm multiplies by 1 + w.
  - {to: model.norm.weight, add: 1, divide: sqrt(d), when: &scaled [tie_word_embeddings, normalize_embedding_logits]}
  - {to: model.norm.weight, add: -1, when: *scaled}
layouts:
  vllm: null
config:
  defaults: {hidden_act: silu, layer_types: null, full_attention_interval: 4}
  preset: {rms_norm_eps: 1e-6, rope_theta: 10000000.0, partial_rotary_factor: 0.25, max_position_embeddings: 262144}
  aliases: {num_local_experts: num_experts}
  only:
    hidden_act: [silu]  # The class also uses it after the convolution, where MaxText always has this one.
    norm_topk_prob: [true]  # MaxText takes the softmax over the chosen experts, whatever its own flag says.
    decoder_sparse_step: [1]
    mlp_only_layers: [[], null]
    use_sliding_window: [false]
  trainer_keys:
    inhomogeneous_layer_cycle_interval: {use: full_attention_interval}
    gdn_num_key_heads: {use: linear_num_key_heads}
    gdn_key_head_dim: {use: linear_key_head_dim}
  keys:
    layer_types: {kind: list or null, one_of: [linear_attention, full_attention], length: num_hidden_layers, free: true}
    full_attention_interval: {kind: integer, free: true}
    partial_rotary_factor: fraction
    linear_num_key_heads: integer
    linear_key_head_dim: integer
    linear_num_value_heads: {kind: integer, multiple_of: linear_num_key_heads}
    linear_value_head_dim: integer
    linear_conv_kernel_dim: integer
    num_experts: integer
    num_experts_per_tok: {kind: integer, at_most: num_experts}
    moe_intermediate_size: integer
    shared_expert_intermediate_size: integer
    norm_topk_prob: boolean
    decoder_sparse_step: integer
    mlp_only_layers: list or null
    output_router_logits: boolean
    router_aux_loss_coef: fraction
    use_sliding_window: boolean
    normalize_embedding_logits:
      kind: boolean
      needs: tie_word_embeddings
      free: true
      hint: The head is tied. Give --set normalize_embedding_logits=true, which is MaxText's default, or false if its settings or preset turn that off
