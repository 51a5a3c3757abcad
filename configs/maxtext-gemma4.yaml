version: 1
description: >
  MaxText Gemma 4, text only: model_name is gemma4-*.
extends: [parts/transformers, parts/transformers-decoder, parts/plain-weights, parts/decoder, parts/maxtext-base, parts/text-alone]
sizes:
  t: fused_qkv_shards
  # Global layers have heads of their own.
  gg: num_global_key_value_heads
  ghd: global_head_dim
  # 26B has experts beside the MLP.
  e: num_experts
  fe: moe_intermediate_size
  # E2B and E4B give each layer an input of its own, and E2B doubles the last layers' MLP.
  p: hidden_size_per_layer_input
  vp: vocab_size_per_layer_input
  ff: null
words:
  w: ["0", "1"]  # The gate and the up projection.
  gate_up: [gate, up]
text:
  moe: mlp.moe_block.MoeBlock_0
  shared: mlp.moe_block.shared_experts
  local: layer_types[layer] == 'sliding_attention'
  global: layer_types[layer] == 'full_attention'
  # The last layers may reuse the keys and values of earlier ones.
  own_kv: layer < num_hidden_layers - num_kv_shared_layers
stacks:
  layer:
    kinds:
      local: ${local}
      local_kv: ${local} and ${own_kv}
      global: ${global}
      global_k: ${global} and ${own_kv}
      global_v: ${global} and ${own_kv} and not attention_k_eq_v
      moe: enable_moe_block
      narrow: not enable_moe_block and (${own_kv} or not use_double_wide_mlp)
      wide: use_double_wide_mlp and not ${own_kv}
      scannable: hidden_size_per_layer_input == 0
    places:
      - {from: decoder.scanned_blocks.local_layers., axis: 1, slot_axis: 2, cycle: 6, kind: scannable, reverse: true}
      - {from: decoder.scanned_blocks.global_layer., axis: 1, slot: last, cycle: 6, kind: scannable, reverse: true}
      # param_scan_axis=0
      - {from: decoder.scanned_blocks.local_layers., axis: 0, slot_axis: 1, cycle: 6, kind: scannable}
      - {from: decoder.scanned_blocks.global_layer., axis: 0, slot: last, cycle: 6, kind: scannable}
      - {from: "decoder.layers_{layer}.", reverse: true}
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: pre_self_attention_norm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_self_attention_norm.scale, to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: pre_ffw_norm.scale, to: pre_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_ffw_norm.scale, to: post_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: layer_scalar, to: layer_scalar, axes: 1 -> 1}

  - {in: layer, kind: local, from: self_attention.query.kernel, to: self_attn.q_proj.weight, axes: d h hd -> (h hd) d, tp: h}
  - {in: layer, kind: local, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, kind: local, from: self_attention.out.kernel, to: self_attn.o_proj.weight, axes: h hd d -> d (h hd), tp: h}
  - {in: layer, kind: local_kv, from: self_attention.key.kernel, to: self_attn.k_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, kind: local_kv, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
  - {in: layer, kind: local_kv, from: self_attention.value.kernel, to: self_attn.v_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, kind: global, from: self_attention.query.kernel, to: self_attn.q_proj.weight, axes: d h ghd -> (h ghd) d, tp: h}
  - {in: layer, kind: global, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight, axes: ghd -> ghd}
  - {in: layer, kind: global, from: self_attention.out.kernel, to: self_attn.o_proj.weight, axes: h ghd d -> d (h ghd), tp: h}
  - {in: layer, kind: global_k, from: self_attention.key.kernel, to: self_attn.k_proj.weight, axes: d gg ghd -> (gg ghd) d, tp: gg}
  - {in: layer, kind: global_k, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight, axes: ghd -> ghd}
  - {in: layer, kind: global_v, from: self_attention.value.kernel, to: self_attn.v_proj.weight, axes: d gg ghd -> (gg ghd) d, tp: gg}
  # fused_qkv
  - in: layer
    kind: local_kv
    from: self_attention.qkv_proj.kernel
    to: self_attn.{part}_proj.weight
    axes: d (t n) hd -> (t n hd) d
    parts: {n: {q: h / t, k: g / t, v: g / t}}
    shards: t
    tp: n
  - in: layer
    kind: global_v
    from: self_attention.qkv_proj.kernel
    to: self_attn.{part}_proj.weight
    axes: d (t n) ghd -> (t n ghd) d
    parts: {n: {q: h / t, k: gg / t, v: gg / t}}
    shards: t
    tp: n

  - {in: layer, kind: narrow, from: mlp.wi_0.kernel, to: mlp.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: narrow, from: mlp.wi_1.kernel, to: mlp.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: narrow, from: mlp.wo.kernel, to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
  - {in: layer, kind: wide, from: mlp.wi_0.kernel, to: mlp.gate_proj.weight, axes: d ff -> ff d, tp: ff}
  - {in: layer, kind: wide, from: mlp.wi_1.kernel, to: mlp.up_proj.weight, axes: d ff -> ff d, tp: ff}
  - {in: layer, kind: wide, from: mlp.wo.kernel, to: mlp.down_proj.weight, axes: ff d -> d ff, tp: ff, implies: {ff: 2 * f}}
  - {in: layer, kind: moe, from: "${shared}.wi_0.kernel", to: mlp.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: moe, from: "${shared}.wi_1.kernel", to: mlp.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: moe, from: "${shared}.wo.kernel", to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
  # fused_mlp
  - {in: layer, kind: moe, from: "${shared}.wi.kernel", to: "mlp.{gate_up}_proj.weight", axes: d gate_up f -> f d, tp: f}
  - {in: layer, kind: narrow, from: mlp.wi.kernel, to: "mlp.{gate_up}_proj.weight", axes: d gate_up f -> f d, tp: f}
  - {in: layer, kind: wide, from: mlp.wi.kernel, to: "mlp.{gate_up}_proj.weight", axes: d gate_up ff -> ff d, tp: ff}

  - {in: layer, optional: experts, from: "${moe}.gate.kernel", to: router.proj.weight, axes: d e -> e d}
  - {in: layer, optional: experts, from: "${moe}.per_expert_scale", to: router.per_expert_scale, axes: e -> e}
  - {in: layer, optional: experts, from: mlp.pre_forward_scale_2, to: router.scale, axes: d -> d}
  - {in: layer, optional: experts, from: "${moe}.wi_{w}", to: experts.gate_up_proj, axes: e d fe -> e (w fe) d, tp: fe}
  - {in: layer, optional: experts, from: "${moe}.wo", to: experts.down_proj, axes: e fe d -> e d fe, tp: fe}
  - {in: layer, optional: experts, from: mlp.pre_feedforward_layernorm_2.scale, to: pre_feedforward_layernorm_2.weight, axes: d -> d}
  - {in: layer, optional: experts, from: mlp.post_feedforward_layernorm_1.scale, to: post_feedforward_layernorm_1.weight, axes: d -> d}
  - {in: layer, optional: experts, from: mlp.post_feedforward_layernorm_2.scale, to: post_feedforward_layernorm_2.weight, axes: d -> d}
  # prefuse_moe_weights
  - in: layer
    optional: experts
    from: ${moe}.wi
    to: experts.gate_up_proj
    axes: e d (w fe) -> e (w fe) d
    tp: fe
    assume: that fused experts hold all of the gate and then all of the up projection, as in training

  - {optional: inputs, from: decoder.per_layer_embedder.embed_tokens_per_layer, to: model.embed_tokens_per_layer.weight, axes: vp (layer p) -> vp (layer p)}
  - {optional: inputs, from: decoder.per_layer_embedder.per_layer_model_projection.kernel, to: model.per_layer_model_projection.weight, axes: d (layer p) -> (layer p) d}
  - {optional: inputs, from: decoder.per_layer_embedder.per_layer_projection_norm.scale, to: model.per_layer_projection_norm.weight, axes: p -> p}
  - {in: layer, optional: inputs, from: per_layer_input_gate.kernel, to: per_layer_input_gate.weight, axes: d p -> p d}
  - {in: layer, optional: inputs, from: per_layer_projection.kernel, to: per_layer_projection.weight, axes: p d -> d p}
  - {in: layer, optional: inputs, from: post_per_layer_input_norm.scale, to: post_per_layer_input_norm.weight, axes: d -> d}
refuse:
  sliding layers after the last whole cycle, which transformers cannot run, as it makes the last layer global: ["*layers_remainder*"]
optional:
  head:
    present: {final_logit_softcapping: null}  # MaxText caps only the logits of a tied head.
  experts:
    present: {enable_moe_block: true}
    absent: {enable_moe_block: false}
  inputs:
    absent: {hidden_size_per_layer_input: 0}
adjust:
  # MaxText keeps this inside the weights; transformers applies it at run time.
  - {to: model.embed_tokens.weight, divide: sqrt(d)}
config:
  fixed:
    model_type: gemma4_text
    architectures: [Gemma4ForCausalLM]
    attention_bias: false
    rope_parameters.sliding_attention.rope_type: default
    rope_parameters.full_attention.rope_type: proportional
  nested: [rope_parameters.sliding_attention, rope_parameters.full_attention]
  defaults:
    hidden_activation: gelu_pytorch_tanh
    num_kv_shared_layers: 0
    use_double_wide_mlp: false
    layer_types: null
    pad_token_id: 0
    eos_token_id: 1
    bos_token_id: 2
  preset:
    rms_norm_eps: 1e-6
    final_logit_softcapping: 30.0
    rope_parameters.sliding_attention.rope_theta: 10000.0
    rope_parameters.full_attention.rope_theta: 1000000.0
    rope_parameters.full_attention.partial_rotary_factor: 0.25
  # These differ between the sizes.
  required: {sliding_window: integer, attention_k_eq_v: boolean, rope_theta: null}
  computed:
    # Every sixth layer is global, but every fifth in E2B. Without layer_types, the double MLP tells that model.
    layer_types:
      for_each: layer
      value: >-
        'full_attention' if (layer + 1) % (
        5 if hidden_size_per_layer_input > 0
        and (use_double_wide_mlp if layer_types == null else layer_types[4] == 'full_attention')
        else 6) == 0 else 'sliding_attention'
  checks:
    - {key: rope_scaling.rope_type, is: yarn, error: null}
    - key: layer_types
      if: layer_types[-1] != 'full_attention'
      error: The last layer has a sliding window, but transformers would make it global. Only whole cycles of layers can be exported
    - key: num_global_key_value_heads
      if: not attention_k_eq_v and num_global_key_value_heads not in [null, num_key_value_heads]
      error: Global layers have their own number of key/value heads, which transformers reads only with attention_k_eq_v
    - key: top_k_experts
      is: null
      if: enable_moe_block
      error: "top_k_experts is missing: shapes cannot show it. gemma4-26b has --set top_k_experts=8"
  only:
    normalize_embedding_logits: [true]  # It cancels the embedding's scale in the tied head.
    rms_norm_eps: [1e-6]  # The norms inside a layer take no other.
    use_bidirectional_attention: [null, vision]
  usual:
    rope_scaling: null
  keys_for: gemma4_text
  keys:
    architectures: {kind: list, one_of: [Gemma4ForCausalLM]}
    hidden_act: {kind: unread, use: hidden_activation}
    hidden_activation: activation
    sliding_window: {kind: integer, hint: "The published sizes have --set sliding_window=1024, or 512 for E2B and E4B"}
    layer_types: {kind: list or null, free: true}
    final_logit_softcapping: number or null
    use_bidirectional_attention: text or null
    global_head_dim: {kind: integer, multiple_of: 2}
    num_global_key_value_heads: integer or null
    attention_k_eq_v: {kind: boolean, hint: "26B and 31B have --set attention_k_eq_v=true, and E2B and E4B have false"}
    num_kv_shared_layers: {kind: count, free: true}
    use_double_wide_mlp: {kind: boolean, free: true}
    hidden_size_per_layer_input: count
    vocab_size_per_layer_input: count
    enable_moe_block: boolean
    num_experts: integer or null
    top_k_experts: {kind: integer or null, at_most: num_experts, free: true}
    moe_intermediate_size: integer or null
    rope_theta: null
    rope_scaling: null
    partial_rotary_factor: null
    rope_parameters.sliding_attention.rope_type: text
    rope_parameters.sliding_attention.rope_theta: {kind: number, at_least: 2}
    rope_parameters.sliding_attention.partial_rotary_factor: {kind: number, one_of: [1]}
    rope_parameters.full_attention.rope_type: text
    rope_parameters.full_attention.rope_theta: {kind: number, at_least: 2}
    rope_parameters.full_attention.partial_rotary_factor: fraction
  trainer_keys:
    mlp_activations: {use: hidden_activation, neutral: [[gelu, linear]]}
    sliding_window_size: {use: sliding_window}
    share_kv_projections: {use: attention_k_eq_v}
    num_experts_per_tok: {use: top_k_experts}
    final_logits_soft_cap: {neutral: []}
    v_norm_with_scale: {neutral: [false]}
    rope_max_timescale: {use: rope_parameters.full_attention.rope_theta}
    global_rope_max_timescale: {use: rope_parameters.full_attention.rope_theta}
    local_rope_max_timescale: {use: rope_parameters.sliding_attention.rope_theta, neutral: []}
    global_rope_proportion: {use: rope_parameters.full_attention.partial_rotary_factor}
    local_rope_proportion: {neutral: [1]}
layouts:
  vllm: null
