version: 1
description: >
  MaxText Mistral: model_name is mistral-*.
extends: [_maxtext-scaled-query, _maxtext-mlp]
config:
  fixed: {model_type: mistral, architectures: [MistralForCausalLM]}
  # MaxText attends to the whole context; the class would default to a window of 4096.
  defaults: {sliding_window: null, bos_token_id: 1, eos_token_id: 2}
  preset: {rope_theta: 1000000.0}
  checks:
    - key: sliding_window
      is: 4096
      notice: MaxText trains Mistral with no sliding window. To match it, --set sliding_window=null.
