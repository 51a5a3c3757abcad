version: 1
config:
  fixed: {model_type: gemma2, architectures: [Gemma2ForCausalLM], attention_bias: false}
  defaults: {hidden_activation: gelu_pytorch_tanh, pad_token_id: 0, eos_token_id: 1, bos_token_id: 2}
  preset:
    rms_norm_eps: 1e-6
    rope_theta: 10000.0
    max_position_embeddings: 8192
    sliding_window: 4096
    attn_logit_softcapping: 50.0
    final_logit_softcapping: 30.0
layouts:
  vllm:
    join:
      lm_head.weight: null  # vLLM's Gemma 2 has no head module
