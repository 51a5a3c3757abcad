version: 1
description: >
  MaxText Gemma 3, text only: model_name is gemma3-*.
extends: [_maxtext-gemma, _maxtext-qk-norm, _gemma3]
stacks:
  layer:
    places:
      - {from: "decoder.layers.layers_{slot}.", axis: 1, cycle: 6, reverse: true}
      - {from: "decoder.layers.layers_{slot}.", axis: 0, cycle: 6}
      - {from: "decoder.layers_remainder.layers_{layer}.", last: true, reverse: true}
      - {from: decoder.layers., axis: 1}
      - {from: decoder.layers., axis: 0}
      - from: decoder.layers_{layer}.
