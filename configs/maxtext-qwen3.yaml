version: 1
description: >
  MaxText Qwen3, dense: model_name is qwen3-*.
extends: [_maxtext-qwen3, _maxtext-mlp]
config:
  fixed: {model_type: qwen3, architectures: [Qwen3ForCausalLM]}
