# These models keep the attention scale in the query weights; transformers applies it at run time.
version: 1
extends: [parts/maxtext, parts/maxtext-two-norms]
adjust:
  - {to: "*.q_proj.weight", multiply: sqrt(hd)}
config:
  preset: {rms_norm_eps: 1e-5}
