# Gemma 2's config, whichever library trained it.
version: 1
extends: parts/gemma
config:
  fixed: {model_type: gemma2, architectures: [Gemma2ForCausalLM]}
  preset:
    rope_theta: 10000.0
    max_position_embeddings: 8192
    sliding_window: 4096
    attn_logit_softcapping: 50.0
    final_logit_softcapping: 30.0
layouts:
  vllm:
    tied: original  # vLLM's Gemma 2 has no head module
