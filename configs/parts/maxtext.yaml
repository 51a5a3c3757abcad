# A MaxText decoder with the usual attention.
version: 1
extends: [parts/plain-weights, parts/decoder, parts/maxtext-base]
text: {attention_module: self_attention}
sizes: {t: fused_qkv_shards}
words:
  qkv: [q, k, v]
rules:
  - {in: layer, from: "${attention_module}${suffix}.query.kernel", to: self_attn.q_proj.weight, axes: d h hd -> (h hd) d, tp: h}
  - {in: layer, from: "${attention_module}${suffix}.key.kernel", to: self_attn.k_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, from: "${attention_module}${suffix}.value.kernel", to: self_attn.v_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, from: "${attention_module}${suffix}.out.kernel", to: self_attn.o_proj.weight, axes: h hd d -> d (h hd), tp: h}
  # fused_qkv. Each of the t devices that share the heads holds its query, key and value heads in turn.
  - in: layer
    from: ${attention_module}${suffix}.qkv_proj.kernel
    to: self_attn.{part}_proj.weight
    axes: d (t n) hd -> (t n hd) d
    parts: {n: {q: h / t, k: g / t, v: g / t}}
    shards: t
    tp: n
  # fused_qkv until mid-2025.
  - in: layer
    from: ${attention_module}${suffix}.qkv_proj.kernel
    to: self_attn.{qkv}_proj.weight
    axes: d qkv h hd -> (h hd) d
    implies: {g: h}
    tp: h
