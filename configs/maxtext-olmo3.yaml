version: 1
description: >
  MaxText OLMo 3: model_name is olmo3-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-mlp, parts/maxtext-attention-bias]
text: {attention_module: attention}
stacks:
  layer:
    kinds:
      scannable: num_hidden_layers % 4 == 0  # MaxText scans only whole cycles.
    places:
      - {from: "decoder.layers.layers_{slot}.", axis: 1, cycle: 4, kind: scannable, reverse: true}
      - {from: "decoder.layers.layers_{slot}.", axis: 0, cycle: 4}
      - {from: "decoder.layers_{layer}.", reverse: true}
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: post_self_attention_layer_norm.scale, to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_mlp_layer_norm.scale, to: post_feedforward_layernorm.weight, axes: d -> d}
  # These norms span all the heads, so every rank needs them whole.
  - {in: layer, from: attention.query_norm.scale, to: self_attn.q_norm.weight, axes: (h hd) -> (h hd)}
  - {in: layer, from: attention.key_norm.scale, to: self_attn.k_norm.weight, axes: (g hd) -> (g hd)}
adjust:
  # With a tied head MaxText can divide the logits by sqrt(d). The presets turn that off.
  - {to: model.norm.weight, divide: sqrt(d), when: [tie_word_embeddings, normalize_embedding_logits]}
config:
  fixed: {model_type: olmo3, architectures: [Olmo3ForCausalLM]}
  defaults: {hidden_act: silu, normalize_embedding_logits: false, eos_token_id: 100257, pad_token_id: 100277}
  preset: {rms_norm_eps: 1e-6, rope_theta: 500000.0, sliding_window: 4096}
  # In transformers, rope_theta and rope_scaling alone would reach only the full layers.
  same_rope: [sliding_attention, full_attention]
  computed:
    layer_types: {for_each: layer, value: "'full_attention' if layer % 4 == 3 else 'sliding_attention'"}
  checks:
    - {key: rope_scaling.rope_type, is: yarn, notice: null}
    - key: rope_parameters
      if: rope_parameters.sliding_attention.rope_type != 'default'
      notice: >-
        MaxText scales RoPE in the sliding layers too, unlike the published OLMo 3. Only rope_parameters can say
        that, so load an export with transformers 5: version 4 would scale the full layers alone.
    - key: rope_scaling
      is: null
      notice: >-
        The config has no rope_scaling, which is right for olmo3-7b-pt. For olmo3-7b and olmo3-32b:
        --set 'rope_scaling={"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 8192}'
  usual:
    rope_scaling:
      - null
      - {rope_type: yarn, factor: 8.0, original_max_position_embeddings: 8192}
      - {rope_type: yarn, factor: 8.0, original_max_position_embeddings: 8192, beta_fast: 32.0, beta_slow: 1.0, truncate: true}
      # The published spelling of the same.
      - {rope_type: yarn, factor: 8.0, original_max_position_embeddings: 8192, beta_fast: 32.0, beta_slow: 1.0, attention_factor: 1.2079441541679836}
  keys_for: olmo3
  keys:
    architectures: {kind: list, one_of: [Olmo3ForCausalLM]}
    sliding_window: integer
    layer_types: list or null
    normalize_embedding_logits: {kind: boolean, needs: tie_word_embeddings, free: true}
  trainer_keys:
    sliding_window_size: {use: sliding_window}
    rope_type: {use: rope_scaling, hint: "Remove it, and give rope_scaling instead"}
    rope_factor: {use: rope_scaling}
    rope_truncate: {use: rope_scaling}
    rope_interleave: {neutral: [false]}
