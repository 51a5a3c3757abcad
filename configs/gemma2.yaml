version: 1
description: Gemma 2 from DeepMind's gemma library.
extends: [_deepmind-gemma, _gemma2]
config:
  required: {query_pre_attn_scalar: integer}  # 256, or 144 for 27B
