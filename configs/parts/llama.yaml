# Llama's config, whichever library trained it.
version: 1
extends: [parts/transformers, parts/transformers-decoder]
config:
  fixed: {model_type: llama, architectures: [LlamaForCausalLM], attention_bias: false, mlp_bias: false}
  defaults: {hidden_act: silu}
  trainer_keys:
    rope_interleaved:
      neutral: [false, null]
      hint: Remove it if the mapping reorders q_proj and k_proj, and otherwise extend the mapping with `deinterleave`
  keys_for: llama
  keys:
    architectures: {kind: list, one_of: [LlamaForCausalLM]}
    hidden_size: {kind: integer, multiple_of: num_attention_heads}
    mlp_bias: boolean
    is_llama_config: unread
    rope_interleaved: unread
    transformers.js_config: unread
