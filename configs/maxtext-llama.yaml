version: 1
description: >
  MaxText Llama 2 and 3.0: model_name is llama2-* or llama3-*, or llama3.3-* without rope_type=llama3.1.
extends: [parts/maxtext, parts/maxtext-two-norms, parts/maxtext-mlp, parts/llama]
adjust:
  # MaxText keeps the attention scale in the query weights; transformers applies it at run time.
  - {to: "*.q_proj.weight", multiply: sqrt(hd)}
config:
  preset: {rms_norm_eps: 1e-5}
  checks:
    - key: rope_scaling.rope_type
      is: llama3
      error: >-
        the config has Llama 3.1's rope_scaling, which MaxText applies only together with another RoPE order.
        Use --mapping maxtext-llama3.1, or --set rope_scaling=null for training with neither
  usual:
    rope_theta: [10000.0, 500000.0]  # Llama 2, and Llama 3
