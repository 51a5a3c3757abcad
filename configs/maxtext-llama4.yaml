version: 1
description: >
  MaxText Llama 4, text only: model_name is llama4-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-two-norms, parts/text-alone]
sizes:
  e: num_local_experts
  fd: intermediate_size_mlp  # The width of a dense layer. f is that of an expert.
  c: no_rope_layer_interval  # A scanned cycle ends with the layer that has no RoPE.
words:
  w: ["0", "1"]  # The gate and the up projection.
  gate_up: [gate, up]
text: {moe: Llama4MoEBlock_0.MoeBlock_0, shared: Llama4MoEBlock_0.shared_experts}
stacks:
  layer:
    kinds:
      moe: (layer + 1) % interleave_moe_layer_step == 0
      dense: (layer + 1) % interleave_moe_layer_step != 0
      scannable: num_hidden_layers % no_rope_layer_interval == 0  # MaxText scans only whole cycles.
    places:
      - {from: "decoder.layers.layers_{slot}.", axis: 1, cycle: c, kind: scannable, reverse: true}
      - {from: "decoder.layers.layers_{slot}.", axis: 0, cycle: c}
      - {from: "decoder.layers_{layer}.", reverse: true}
rules:
  - {in: layer, kind: dense, from: mlp.wi_0.kernel, to: feed_forward.gate_proj.weight, axes: d fd -> fd d, tp: fd}
  - {in: layer, kind: dense, from: mlp.wi_1.kernel, to: feed_forward.up_proj.weight, axes: d fd -> fd d, tp: fd}
  - {in: layer, kind: dense, from: mlp.wo.kernel, to: feed_forward.down_proj.weight, axes: fd d -> d fd, tp: fd}
  - {in: layer, kind: moe, from: "${shared}.wi_0.kernel", to: feed_forward.shared_expert.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: moe, from: "${shared}.wi_1.kernel", to: feed_forward.shared_expert.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, kind: moe, from: "${shared}.wo.kernel", to: feed_forward.shared_expert.down_proj.weight, axes: f d -> d f, tp: f}
  - {in: layer, kind: moe, from: "${moe}.gate.kernel", to: feed_forward.router.weight, axes: d e -> e d}
  # The experts are not transposed.
  - {in: layer, kind: moe, from: "${moe}.wi_{w}", to: feed_forward.experts.gate_up_proj, axes: e d f -> e d (w f), tp: f}
  - {in: layer, kind: moe, from: "${moe}.wo", to: feed_forward.experts.down_proj, axes: e f d -> e f d, tp: f}
  # fused_mlp
  - {in: layer, kind: dense, from: mlp.wi.kernel, to: "feed_forward.{gate_up}_proj.weight", axes: d gate_up fd -> fd d, tp: fd}
  - {in: layer, kind: moe, from: "${shared}.wi.kernel", to: "feed_forward.shared_expert.{gate_up}_proj.weight", axes: d gate_up f -> f d, tp: f}
  # prefuse_moe_weights
  - in: layer
    kind: moe
    from: ${moe}.wi
    to: feed_forward.experts.gate_up_proj
    axes: e d (w f) -> e d (w f)
    tp: f
    assume: that fused experts hold all of the gate and then all of the up projection, as in training
config:
  fixed: {model_type: llama4_text, architectures: [Llama4ForCausalLM], attention_bias: false}
  defaults: {floor_scale: 8192, attn_scale: 0.1, bos_token_id: 200000, eos_token_id: 200001}
  preset:
    rms_norm_eps: 1e-5
    rope_theta: 500000.0
    num_experts_per_tok: 1
    no_rope_layer_interval: 4
    attention_chunk_size: 8192
    attn_temperature_tuning: true
  # These differ between the two models.
  required: {interleave_moe_layer_step: integer, use_qk_norm: boolean}
  computed:
    moe_layers: {for_each: layer, value: layer, if: (layer + 1) % interleave_moe_layer_step == 0}
    # Despite the name, 1 means that the layer has RoPE.
    no_rope_layers: {for_each: layer, value: 0 if (layer + 1) % no_rope_layer_interval == 0 else 1}
    layer_types:
      for_each: layer
      value: "'chunked_attention' if no_rope_layers[layer] == 1 and attention_chunk_size != null else 'full_attention'"
  checks:
    - key: rope_scaling
      is: null
      if: use_qk_norm
      notice: >-
        The config has no rope_scaling, which is right only if MaxText has rope_use_scale=false. For llama4-17b-16e:
        --set 'rope_scaling={"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192}'
  only:
    floor_scale: [8192]
    attn_scale: [0.1]
  usual:
    rope_scaling:
      - null
      - {rope_type: llama3, factor: 8.0, low_freq_factor: 1.0, high_freq_factor: 4.0, original_max_position_embeddings: 8192}
  keys_for: llama4_text
  keys:
    architectures: {kind: list, one_of: [Llama4ForCausalLM]}
    intermediate_size_mlp: integer
    num_local_experts: integer
    num_experts_per_tok: {kind: integer, at_most: num_local_experts}
    interleave_moe_layer_step:
      kind: integer
      hint: llama4-17b-16e has --set interleave_moe_layer_step=1, and llama4-17b-128e has 2
    use_qk_norm: {kind: boolean, hint: "llama4-17b-16e has --set use_qk_norm=true, and llama4-17b-128e has false"}
    rope_scaling:
      hint: >-
        MaxText's rope_use_scale is --set 'rope_scaling={"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0,
        "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}'
      kind: rope_scaling or null
    moe_layers: list or null
    no_rope_layers: list or null
    layer_types: list or null
    no_rope_layer_interval: integer
    attention_chunk_size: integer or null
    attn_temperature_tuning: {kind: boolean, hint: The presets have --set attn_temperature_tuning=true}
    floor_scale: integer
    attn_scale: number
    output_router_logits: boolean
    router_aux_loss_coef: fraction
    router_jitter_noise: fraction
    for_llm_compressor: unread
  trainer_keys:
    rope_type: {neutral: [llama3.1], hint: Llama 4 can be exported only with rope_type=llama3.1}
    rope_use_scale: {use: rope_scaling}
    nope_layer_interval: {use: no_rope_layer_interval}
    chunk_attn_window_size: {use: attention_chunk_size}
    temperature_tuning: {use: attn_temperature_tuning}
layouts:
  vllm: null
