version: 1
config:
  fixed: {model_type: gemma3_text, architectures: [Gemma3ForCausalLM], attention_bias: false}
  defaults:
    hidden_activation: gelu_pytorch_tanh
    attn_logit_softcapping: null
    final_logit_softcapping: null
    sliding_window_pattern: 6
    pad_token_id: 0
    eos_token_id: 1
    bos_token_id: 2
  preset: {rms_norm_eps: 1e-6, rope_theta: 1000000.0, rope_local_base_freq: 10000.0}
  # These differ between the sizes.
  required: {query_pre_attn_scalar: integer, sliding_window: integer}
  checks:
    - key: rope_scaling
      is: null
      notice: >-
        The config has no rope_scaling, which is right up to 1B. From 4B on:
        --set 'rope_scaling={"rope_type": "linear", "factor": 8.0}'
