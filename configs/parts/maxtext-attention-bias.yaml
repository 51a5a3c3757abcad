# The biases that MaxText's attention_bias gives to all four projections.
version: 1
rules:
  - {in: layer, optional: attention_bias, from: "${attention_module}.query.bias", to: self_attn.q_proj.bias, axes: h hd -> (h hd), tp: h}
  - {in: layer, optional: attention_bias, from: "${attention_module}.key.bias", to: self_attn.k_proj.bias, axes: g hd -> (g hd), tp: g}
  - {in: layer, optional: attention_bias, from: "${attention_module}.value.bias", to: self_attn.v_proj.bias, axes: g hd -> (g hd), tp: g}
  - {in: layer, optional: attention_bias, from: "${attention_module}.out.bias", to: self_attn.o_proj.bias, axes: d -> d}
  # fused_qkv
  - in: layer
    optional: attention_bias
    from: ${attention_module}.qkv_proj.bias
    to: self_attn.{part}_proj.bias
    axes: (t n) hd -> (t n hd)
    parts: {n: {q: h / t, k: g / t, v: g / t}}
    shards: t
    tp: n
optional:
  attention_bias:
    present: {attention_bias: true}
    absent: {attention_bias: false}
config:
  keys:
    attention_bias: boolean
