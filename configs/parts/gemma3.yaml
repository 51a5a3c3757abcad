# Gemma 3's config, whichever library trained it.
version: 1
extends: [parts/transformers, parts/transformers-decoder, parts/gemma]
config:
  fixed: {model_type: gemma3_text, architectures: [Gemma3ForCausalLM]}
  defaults: {attn_logit_softcapping: null, final_logit_softcapping: null, sliding_window_pattern: 6}
  preset: {rope_theta: 1000000.0, rope_local_base_freq: 10000.0}
  # These differ between the sizes.
  required: {query_pre_attn_scalar: integer, sliding_window: integer}
  aliases: {_sliding_window_pattern: sliding_window_pattern}
  derived: {layer_types: sliding_window_pattern}
  checks:
    - key: rope_theta
      is: 10000
      notice: Gemma 3's global layers are trained with rope_theta 1000000. Unless your training settings differ, --set that.
    - key: rope_scaling
      is: null
      notice: >-
        The config has no rope_scaling, which is right up to 1B. From 4B on:
        --set 'rope_scaling={"rope_type": "linear", "factor": 8.0}'
  usual:
    layer_types:
      repeats: [sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, full_attention]
    rope_scaling: [null, {rope_type: linear, factor: 8.0}]
  only:
    query_pre_attn_scalar: {computed: [head_dim, hidden_size / num_attention_heads]}
  keys_for: gemma3_text
  keys:
    architectures: {kind: list, one_of: [Gemma3ForCausalLM]}
    rope_local_base_freq: {kind: number, at_least: 2}
    sliding_window: {kind: integer, hint: "The published sizes have --set sliding_window=1024, or 512 up to 1B"}
    sliding_window_pattern: integer
    use_bidirectional_attention: {kind: boolean, hint: Give --set use_bidirectional_attention=false}
    attn_logit_softcapping: {kind: number or null, one_of: [null]}  # transformers' Gemma 3 does not apply it
