version: 1
description: >
  MaxText Llama 3.1: model_name is llama3.1-*, or the run set rope_type=llama3.1.
extends: [parts/maxtext, parts/maxtext-two-norms, parts/maxtext-mlp, parts/llama]
adjust:
  # MaxText keeps the attention scale in the query weights; transformers applies it at run time.
  - {to: "*.q_proj.weight", multiply: sqrt(hd)}
  # Here MaxText rotates neighbouring pairs; transformers pairs the two halves of a head.
  - {to: ["*.q_proj.weight", "*.k_proj.weight"], deinterleave: hd}
config:
  preset:
    rms_norm_eps: 1e-5
    rope_theta: 500000.0
    max_position_embeddings: 131072
    rope_scaling:
      rope_type: llama3
      factor: 8.0
      low_freq_factor: 1.0
      high_freq_factor: 4.0
      original_max_position_embeddings: 8192
  defaults: {bos_token_id: 128000, eos_token_id: 128001}
  checks:
    - key: rope_scaling
      is: null
      notice: >-
        The config has no rope_scaling, which is right only for Llama 3.1 with rope_use_scale=false.
        Llama 2 and 3.0 need --mapping maxtext-llama, and come out wrong with this one.
  trainer_keys:
    rope_type: {neutral: [default, llama3.1]}
    rope_use_scale: {use: rope_scaling, neutral: [true], hint: "If it is false, --set rope_scaling=null"}
