# Llama's config, whichever library trained it.
version: 1
extends: [parts/transformers, parts/transformers-decoder]
config:
  fixed: {model_type: llama, architectures: [LlamaForCausalLM], attention_bias: false, mlp_bias: false}
  defaults: {hidden_act: silu}
  keys_for: llama
  keys:
    hidden_size: {kind: integer, multiple_of: num_attention_heads}
    mlp_bias: boolean
    is_llama_config: unread
    rope_interleaved: unread
    transformers.js_config: unread
