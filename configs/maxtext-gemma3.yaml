version: 1
description: >
  MaxText Gemma 3, text only: model_name is gemma3-*.
extends: [parts/maxtext, parts/maxtext-mlp, parts/gemma3, parts/text-alone]
stacks:
  layer:
    places:
      # Scanned in cycles of six layers, with the layers that are left over kept apart.
      - {from: "decoder.layers.layers_{slot}.", axis: 1, cycle: 6, reverse: true}
      - {from: "decoder.layers.layers_{slot}.", axis: 0, cycle: 6}
      - {from: "decoder.layers_remainder.layers_{layer}.", last: true, reverse: true}
      # One plain stack, or unscanned.
      - {from: decoder.layers., axis: 1}
      - {from: decoder.layers., axis: 0}
      - from: decoder.layers_{layer}.
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: pre_self_attention_norm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_self_attention_norm.scale, to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: pre_ffw_norm.scale, to: pre_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_ffw_norm.scale, to: post_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: self_attention.query_norm.scale, to: self_attn.q_norm.weight, axes: hd -> hd}
  - {in: layer, from: self_attention.key_norm.scale, to: self_attn.k_norm.weight, axes: hd -> hd}
adjust:
  # MaxText keeps these inside the weights; transformers applies them at run time.
  - {to: "*norm.weight", add: -1}
  - {to: model.embed_tokens.weight, divide: sqrt(d)}
config:
  only:
    normalize_embedding_logits: [true]  # It cancels the embedding's scale in the tied head.
    sliding_window_pattern: [6]
    layer_types:
      repeats: [sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, full_attention]
