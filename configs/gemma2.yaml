version: 1
description: Gemma 2 from DeepMind's gemma library.
extends: [parts/deepmind-gemma, parts/gemma2]
config:
  required: {query_pre_attn_scalar: integer}  # 256, or 144 for 27B
  checks:
    - key: query_pre_attn_scalar
      is: 224
      notice: Older configs of Gemma 2 9B say 224, but the model uses 256. To match it, --set query_pre_attn_scalar=256.
  only:
    query_pre_attn_scalar: {computed: [head_dim, hidden_size / num_attention_heads]}
