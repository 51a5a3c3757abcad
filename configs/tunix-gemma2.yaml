version: 1
description: Gemma 2 from Tunix's own model code.
extends: [parts/tunix, parts/gemma-einsums, parts/gemma2]
text: {post_attention_norm: post_attn_norm}
config:
  required: {query_pre_attn_scalar: integer}
  # Tunix has no setting for these, so the published 27B's query_pre_attn_scalar of 144 is not what it trains.
  only:
    query_pre_attn_scalar: {computed: [head_dim]}
    rope_theta: [10000.0]
  keys:
    query_pre_attn_scalar: {kind: integer, hint: "Tunix always uses head_dim, as in --set query_pre_attn_scalar=256"}
