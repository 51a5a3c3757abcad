version: 1
description: >
  MaxText Qwen3, dense: model_name is qwen3-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-qwen3, parts/maxtext-mlp]
config:
  fixed: {model_type: qwen3, architectures: [Qwen3ForCausalLM]}
  keys_for: qwen3
  keys:
    architectures: {kind: list, one_of: [Qwen3ForCausalLM]}
