# Gemma 2's config, whichever library trained it.
version: 1
extends: [parts/transformers, parts/transformers-decoder, parts/gemma]
config:
  fixed: {model_type: gemma2, architectures: [Gemma2ForCausalLM]}
  preset:
    rope_theta: 10000.0
    max_position_embeddings: 8192
    sliding_window: 4096
    attn_logit_softcapping: 50.0
    final_logit_softcapping: 30.0
  keys_for: gemma2
  keys:
    architectures: {kind: list, one_of: [Gemma2ForCausalLM]}
  usual:
    layer_types: {repeats: [sliding_attention, full_attention]}
    rope_scaling: [null]
  # Here a run without soft caps is the one that differs.
  trainer_keys:
    attn_logits_soft_cap: {use: attn_logit_softcapping, neutral: []}
    final_logits_soft_cap: {use: final_logit_softcapping, neutral: []}
layouts:
  vllm:
    tied: original  # vLLM's Gemma 2 has no head module
