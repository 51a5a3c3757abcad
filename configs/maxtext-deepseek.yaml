version: 1
description: >
  MaxText DeepSeek V2, V3 and Kimi K2: model_name is deepseek2-*, deepseek3-* or kimi-k2-*.
extends:
  - parts/transformers
  - parts/transformers-decoder
  - parts/plain-weights
  - parts/decoder
  - parts/maxtext-base
  - parts/maxtext-two-norms
  - parts/maxtext-experts
text:
  moe: DeepSeekMoeBlock_0.MoeBlock_0
  shared: DeepSeekMoeBlock_0.shared_experts
sizes:
  e: n_routed_experts
  shared: n_shared_experts
  q_rank: q_lora_rank
  kv_rank: kv_lora_rank
  nope: qk_nope_head_dim
  rope: qk_rope_head_dim
  vd: v_head_dim
  # These follow from the sizes above, as the rules spell out under `implies`.
  hd: null
  fs: null
  kvd: null
  latent: null
stacks:
  layer:
    kinds:
      dense: layer < first_k_dense_replace
      moe: layer >= first_k_dense_replace
    places:
      # The layers with experts are counted from 0 again.
      - {from: decoder.dense_layers., axis: 1, kind: dense, reverse: true}
      - {from: decoder.moe_layers., axis: 1, kind: moe, last: true, reverse: true}
      - {from: decoder.dense_layers., axis: 0, kind: dense}  # param_scan_axis=0
      - {from: decoder.moe_layers., axis: 0, kind: moe, last: true}
      - {from: "decoder.dense_layers_{layer}.", kind: dense}
      - {from: "decoder.moe_layers_{layer}.", kind: moe, last: true}
rules:
  # Queries, through a low rank or directly.
  - {in: layer, from: self_attention.wq_a.kernel, to: self_attn.q_a_proj.weight, axes: d q_rank -> q_rank d, optional: low_rank_query}
  - {in: layer, from: self_attention.q_norm.scale, to: self_attn.q_a_layernorm.weight, axes: q_rank -> q_rank, optional: low_rank_query}
  - in: layer
    from: self_attention.wq_b.kernel
    to: self_attn.q_b_proj.weight
    axes: q_rank h hd -> (h hd) q_rank
    implies: {hd: nope + rope}
    tp: h
    optional: low_rank_query
  - in: layer
    from: self_attention.query.kernel
    to: self_attn.q_proj.weight
    axes: d h hd -> (h hd) d
    implies: {hd: nope + rope}
    tp: h
    optional: direct_query

  # Keys and values.
  - in: layer
    from: self_attention.wkv_a.kernel
    to: self_attn.kv_a_proj_with_mqa.weight
    axes: d latent -> latent d
    implies: {latent: kv_rank + rope}
  - {in: layer, from: self_attention.kv_norm.scale, to: self_attn.kv_a_layernorm.weight, axes: kv_rank -> kv_rank}
  - in: layer
    from: self_attention.wkv_b.kernel
    to: self_attn.kv_b_proj.weight
    axes: kv_rank h kvd -> (h kvd) kv_rank
    implies: {kvd: nope + vd, g: h}
    tp: h
  - {in: layer, from: self_attention.out.kernel, to: self_attn.o_proj.weight, axes: h vd d -> d (h vd), tp: h}

  - {in: layer, kind: dense, from: mlp.wi_0.kernel, to: mlp.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: dense, from: mlp.wi_1.kernel, to: mlp.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: dense, from: mlp.wi.kernel, to: "mlp.{gate_up}_proj.weight", axes: d gate_up f -> f d, tp: f}
  - {in: layer, kind: dense, from: mlp.wo.kernel, to: mlp.down_proj.weight, axes: f d -> d f, tp: f}

  # The shared experts are one wide MLP.
  - {in: layer, kind: moe, from: "${shared}.wi_0.kernel", to: mlp.shared_experts.gate_proj.weight, axes: d fs -> fs d, tp: fs}
  - {in: layer, kind: moe, from: "${shared}.wi_1.kernel", to: mlp.shared_experts.up_proj.weight, axes: d fs -> fs d, tp: fs}
  - {in: layer, kind: moe, from: "${shared}.wi.kernel", to: "mlp.shared_experts.{gate_up}_proj.weight", axes: d gate_up fs -> fs d, tp: fs}
  - {in: layer, kind: moe, from: "${shared}.wo.kernel", to: mlp.shared_experts.down_proj.weight, axes: fs d -> d fs, implies: {fs: shared * fe}, tp: fs}

  # The router's bias has no gradient. MaxText keeps it outside params.params, and there the layers are on axis 0.
  - in: layer
    kind: moe
    from: ${moe}.gate.bias[.value]
    to: mlp.gate.e_score_correction_bias
    axes: e -> e
    optional: router_bias
    places:
      - {from: "[params.]MoEBiasVar.decoder.moe_layers.", axis: 0, last: true, reverse: {prefix: params.}}
      - {from: nnx_aux.model.decoder.moe_layers., axis: 0, last: true}
      - {from: "[params.]MoEBiasVar.decoder.moe_layers_{layer}.", last: true}
      - {from: "nnx_aux.model.decoder.moe_layers_{layer}.", last: true}
      # Among the parameters: on axis 1 in older checkpoints, and on axis 0 in a plain NNX state.
      - {from: decoder.moe_layers., axis: 1, last: true}
      - {from: decoder.moe_layers., axis: 0, last: true}
      - {from: "decoder.moe_layers_{layer}.", last: true}
optional:
  low_rank_query: {instead_of: direct_query}
  direct_query:
    present: {q_lora_rank: null}
  router_bias:
    present:
      model_type: deepseek_v3
      architectures: [DeepseekV3ForCausalLM]
      scoring_func: sigmoid
      topk_method: noaux_tc
      norm_topk_prob: true
    absent:
      model_type: deepseek_v2
      architectures: [DeepseekV2ForCausalLM]
      scoring_func: softmax
      topk_method: greedy
      norm_topk_prob: false
layouts:
  vllm: null
config:
  required:
    first_k_dense_replace: any
    num_experts_per_tok: integer
    routed_scaling_factor: number
  defaults: {rope_scaling: null}
  # No preset of MaxText routes by groups, but the V3 class would.
  preset: {rms_norm_eps: 1e-6, n_group: 1, topk_group: 1}
  aliases: {num_experts: n_routed_experts, num_local_experts: n_routed_experts}
  only:
    moe_layer_freq: [1]
  usual:
    rope_interleave: [true]
  checks:
    - {key: rope_scaling.rope_type, is: yarn, notice: null}
    - key: rope_scaling.mscale_all_dim
      is: null
      if: rope_scaling.rope_type == 'yarn'
      error: >-
        rope_scaling needs mscale and mscale_all_dim, both with the value of MaxText's mscale:
        0.707 for V2, and 1 for V3 and Kimi K2
    - key: rope_scaling
      if: rope_scaling.mscale != rope_scaling.mscale_all_dim
      notice: rope_scaling's mscale and mscale_all_dim differ. MaxText's presets have one value for both.
    - key: architectures
      if: model_type == 'deepseek_v3' and rope_interleave == false
      notice: transformers obeys this model's rope_interleave=false, but vLLM does not read that key, and computes other logits.
    - key: rope_interleave
      is: false
      if: model_type == 'deepseek_v2'
      error: rope_interleave is false, but the V2 class always turns adjacent pairs
    # MaxText's plain RoPE turns the two halves of a head, so no run has adjacent pairs without YaRN.
    - key: rope_scaling
      is: null
      if: rope_interleave == true
      error: &needs_yarn >-
        rope_scaling is missing: shapes cannot show it. MaxText's presets use YaRN, each with its own values, which
        an export reads from --train-config. V3 with rope_type=default has --set rope_interleave=false instead
    - {key: rope_interleave, is: null, if: rope_scaling == null, error: *needs_yarn}
    - key: rope_interleave
      is: true
      if: &is_another_scaling rope_scaling != null and rope_scaling.rope_type != 'yarn'
      error: &not_yarn >-
        rope_scaling is not YaRN, and without YaRN MaxText turns other pairs than this config does. An export reads
        the values from --train-config. V3 with rope_type=default has --set rope_interleave=false instead
    - {key: rope_interleave, is: null, if: *is_another_scaling, error: *not_yarn}
    - key: rope_scaling
      is: null
      notice: >-
        The config has no rope_scaling. That is right only if MaxText has rope_type=default, and with mscale=0 or a
        max_position_embeddings within the original one. Otherwise, export with --train-config.
    # For plain RoPE, --train-config fits the betas to the run's base. 6.28 is 2 pi.
    - key: rope_theta
      if: >-
        rope_scaling.beta_fast < 1 and
        (6.28 * rope_scaling.beta_fast * rope_theta > rope_scaling.original_max_position_embeddings or
        6.28 * rope_scaling.beta_slow * rope_theta * rope_theta < rope_scaling.original_max_position_embeddings)
      notice: >-
        With this rope_theta, rope_scaling's small betas do not stand for plain RoPE. An export fits them
        to the base if that is given as rope_max_timescale in the file of --train-config.
    - key: n_group
      if: model_type == 'deepseek_v3' and (n_routed_experts % n_group != 0 or n_routed_experts < 2 * n_group)
      error: n_group must divide n_routed_experts into groups of two or more
    - key: scoring_func
      is: softmax
      if: model_type == 'deepseek_v2'
      notice: >-
        The checkpoint has no router bias, so it is taken for DeepSeek V2. MaxText keeps V3's and Kimi K2's bias
        under nnx_aux or params.MoEBiasVar, and a copy without those is not the trained model.
    - key: architectures  # No run's settings give this key, so the notice also comes with --train-config.
      if: model_type == 'deepseek_v2'
      notice: >-
        Load this model with transformers 5.15.1 or later. Earlier versions load it too, but leave YaRN's mscale
        out of V2's attention, and so compute other logits.
  trainer_keys:
    attention_type: {neutral: [mla]}
    routed_score_func: {use: scoring_func, neutral: []}
    rope_type: {neutral: [yarn], hint: Give rope_scaling instead}
    first_num_dense_layers: {use: first_k_dense_replace}
    n_routing_groups: {use: n_group, neutral: [-1]}
    topk_routing_group: {use: topk_group, neutral: [-1]}
  keys_for: [deepseek_v3, deepseek_v2]
  keys:
    # A hint and no check, since LoRA factors alone are V3's although they show no bias.
    model_type:
      kind: text
      hint: >-
        V3 and Kimi K2 need the router's bias, which MaxText keeps under nnx_aux or params.MoEBiasVar, and V2 has
        none. If the bias is missing, export the checkpoint that training saved
    architectures: {kind: list, one_of: [DeepseekV3ForCausalLM, DeepseekV2ForCausalLM]}
    first_k_dense_replace: {kind: count, at_most: num_hidden_layers}
    moe_intermediate_size: integer
    n_routed_experts: integer
    n_shared_experts: integer
    num_experts_per_tok: {kind: integer, at_most: n_routed_experts}
    routed_scaling_factor: number
    n_group: {kind: integer or null, rewrite: {from: null, to: 1}}
    topk_group: {kind: integer or null, rewrite: {from: null, to: 1}, at_most: n_group}
    norm_topk_prob: boolean
    scoring_func: text
    topk_method: text
    moe_layer_freq: integer
    q_lora_rank: integer or null
    kv_lora_rank: integer
    qk_nope_head_dim: integer
    qk_rope_head_dim: {kind: integer, multiple_of: 2}
    v_head_dim: integer
    rope_interleave: boolean
    rope_scaling: {kind: rope_scaling or null, free: true}
    mlp_bias: {kind: boolean, one_of: [false]}
    output_router_logits: boolean
    num_nextn_predict_layers: count
    num_mtp_layers: count
    qk_head_dim: unread
    aux_loss_alpha: unread
    seq_aux: unread
    ep_size: unread
