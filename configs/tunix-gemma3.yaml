version: 1
description: Gemma 3 from Tunix's own model code, text only.
extends: [parts/tunix, parts/gemma-einsums, parts/gemma3, parts/text-alone]
rules:
  - {in: layer, from: attn._query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: attn._key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
config:
  # Tunix has no setting for the order of local and global layers.
  only:
    sliding_window_pattern: [6]
    layer_types:
      repeats: [sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, full_attention]
