version: 1
description: >
  MaxText Gemma 2: model_name is gemma2-*.
extends: [_maxtext-gemma, _gemma2]
# One MaxText layer holds two: a sliding-window one, then a global one.
text: {suffix: "_{slot}"}
words:
  slot: [local, global]
stacks:
  layer:
    places:
      - {from: decoder.layers., axis: 1, cycle: 2, reverse: true}
      - {from: decoder.layers., axis: 0, cycle: 2}
      - {from: "decoder.layers_{layer}.", cycle: 2}
adjust:
  - {to: "*.q_proj.weight", multiply: sqrt(query_pre_attn_scalar)}
config:
  # The adjustment above cancels it, so any value gives the same model.
  defaults: {query_pre_attn_scalar: 256}
