version: 1
description: >
  MaxText Mistral: model_name is mistral-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-two-norms, parts/maxtext-mlp]
adjust:
  # MaxText keeps the attention scale in the query weights; transformers applies it at run time.
  - {to: "*.q_proj.weight", multiply: sqrt(hd)}
config:
  fixed: {model_type: mistral, architectures: [MistralForCausalLM]}
  # MaxText attends to the whole context; the class would default to a window of 4096.
  defaults: {sliding_window: null, bos_token_id: 1, eos_token_id: 2}
  preset: {rms_norm_eps: 1e-5, rope_theta: 1000000.0}
  checks:
    - key: sliding_window
      is: 4096
      notice: MaxText trains Mistral with no sliding window. To match it, --set sliding_window=null.
  only:
    sliding_window: [null, 4096]  # Published configs have the second, which gets a notice.
  keys_for: mistral
  keys:
    architectures: {kind: list, one_of: [MistralForCausalLM]}
    sliding_window: integer or null
