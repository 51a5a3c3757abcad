version: 1
description: Gemma 3 from DeepMind's gemma library, text only.
extends: [parts/deepmind-gemma, parts/gemma3, parts/text-alone]
rules:
  - {in: layer, from: attn._query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: attn._key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
