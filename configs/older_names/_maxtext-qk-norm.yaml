version: 1
rules:
  - {in: layer, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
