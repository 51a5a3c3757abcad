version: 1
description: Llama 3, 3.1 and 3.2 from Tunix's own model code.
extends: [parts/tunix, parts/tunix-projections, parts/llama]
config:
  preset: {rms_norm_eps: 1e-5, rope_theta: 1000000.0, max_position_embeddings: 131072}
  defaults: {bos_token_id: 128000, eos_token_id: 128001}
  # Tunix's attention never passes the rope_theta setting on, so its RoPE function keeps its own default.
  only:
    rope_theta: [1000000.0]
    rope_scaling: [null]
  checks:
    - key: rope_theta
      is: 1000000
      notice: >-
        Tunix trains Llama with rope_theta 1000000 and no rope_scaling, whatever its settings say. The published models
        have other values, so a base that you load an adapter on needs these two as well.
