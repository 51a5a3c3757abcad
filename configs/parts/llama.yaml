# Llama's config, whichever library trained it.
version: 1
config:
  fixed: {model_type: llama, architectures: [LlamaForCausalLM], attention_bias: false, mlp_bias: false}
  defaults: {hidden_act: silu}
