# Gemma 3's config, whichever library trained it.
version: 1
extends: parts/gemma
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
      notice: Gemma 3's global layers are trained with rope_theta 1000000. Unless this run differed, --set that.
    - key: rope_scaling
      is: null
      notice: >-
        The config has no rope_scaling, which is right up to 1B. From 4B on:
        --set 'rope_scaling={"rope_type": "linear", "factor": 8.0}'
