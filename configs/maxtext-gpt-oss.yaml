version: 1
description: >
  MaxText gpt-oss: model_name is gpt-oss-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-two-norms, parts/maxtext-attention-bias]
text: {attention_module: GptOssAttention}
sizes: {e: num_local_experts}
words:
  w: ["0", "1"]  # The gate and the up projection.
stacks:
  layer:
    kinds:
      scannable: num_hidden_layers % 2 == 0  # MaxText scans only whole cycles.
    places:
      - {from: "decoder.layers.layers_{slot}.", axis: 1, cycle: 2, kind: scannable, reverse: true}
      - {from: "decoder.layers.layers_{slot}.", axis: 0, cycle: 2}
      - {from: "decoder.layers_{layer}.", reverse: true}
rules:
  - {in: layer, from: GptOssAttention.sinks, to: self_attn.sinks, axes: h -> h, tp: h}
  - {in: layer, from: GptOssMlp.gate.kernel, to: mlp.router.weight, axes: d e -> e d}
  - {in: layer, from: GptOssMlp.gate.bias, to: mlp.router.bias, axes: e -> e}
  # The experts are not transposed, and the columns of gate and up alternate.
  - {in: layer, from: "GptOssMlp.wi_{w}", to: mlp.experts.gate_up_proj, axes: e d f -> e d (f w), tp: f}
  - {in: layer, from: "GptOssMlp.wi_{w}_bias", to: mlp.experts.gate_up_proj_bias, axes: e f -> e (f w), tp: f}
  - {in: layer, from: GptOssMlp.wo, to: mlp.experts.down_proj, axes: e f d -> e f d, tp: f}
  - {in: layer, from: GptOssMlp.wo_bias, to: mlp.experts.down_proj_bias, axes: e d -> e d}
  # prefuse_moe_weights
  - in: layer
    from: GptOssMlp.wi
    to: mlp.experts.gate_up_proj
    axes: e d (w f) -> e d (f w)
    tp: f
    assume: that fused experts hold all of the gate and then all of the up projection, as in training
config:
  fixed: {model_type: gpt_oss, architectures: [GptOssForCausalLM]}
  defaults: {eos_token_id: 200002}
  preset:
    rms_norm_eps: 1e-5
    max_position_embeddings: 131072
    sliding_window: 128
    num_experts_per_tok: 4
    swiglu_limit: 7.0
    rope_theta: 150000.0
    rope_scaling:
      rope_type: yarn
      factor: 32.0
      original_max_position_embeddings: 4096
      beta_fast: 32.0
      beta_slow: 1.0
      truncate: false
  computed:
    layer_types: {for_each: layer, value: "'sliding_attention' if layer % 2 == 0 else 'full_attention'"}
  aliases: {num_experts: num_local_experts}
  checks:
    - {key: rope_scaling.rope_type, is: yarn, notice: null}
    - key: rope_scaling.truncate
      is: null
      if: rope_scaling.rope_type == 'yarn'
      error: >-
        rope_scaling does not say `truncate`, which transformers would take to be true.
        Give --set rope_scaling.truncate=false, or true if MaxText has rope_truncate=true
    - key: architectures  # No run's settings give this key, so the notice also comes with --train-config.
      if: swiglu_limit != 7
      notice: transformers 4.57 ignores swiglu_limit and always takes 7, so load this model with one that reads it, such as 5.27
  only:
    swiglu_alpha: [1.702]
    hidden_act: [silu]
  usual:
    rope_scaling: null
  keys_for: gpt_oss
  keys:
    architectures: {kind: list, one_of: [GptOssForCausalLM]}
    # For null, the class would take the published model's YaRN.
    rope_scaling: {kind: rope_scaling or null, rewrite: {from: null, to: {rope_type: default}}}
    sliding_window: integer
    layer_types: list or null
    num_local_experts: integer
    num_experts_per_tok: {kind: integer, at_most: num_local_experts}
    swiglu_alpha: number
    swiglu_limit: number
    output_router_logits: boolean
    router_aux_loss_coef: fraction
    experts_per_token: {kind: unread, use: num_experts_per_tok}
    initial_context_length: unread
  trainer_keys:
    mlp_activations: {neutral: [[sigmoid, linear]]}
    mlp_activations_limit: {use: swiglu_limit, neutral: []}
    sliding_window_size: {use: sliding_window}
    rope_type: {use: rope_scaling, neutral: [], hint: "Remove it, and give rope_scaling instead"}
    rope_factor: {use: rope_scaling}
    rope_truncate: {use: rope_scaling}
    rope_interleave: {neutral: [false]}
layouts:
  vllm: null
