version: 1
description: >
  MaxText Gemma 2: model_name is gemma2-*.
extends: [parts/maxtext, parts/maxtext-mlp, parts/gemma2]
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
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: "pre_self_attention_norm${suffix}.scale", to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: "post_self_attention_norm${suffix}.scale", to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: "pre_ffw_norm${suffix}.scale", to: pre_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: "post_ffw_norm${suffix}.scale", to: post_feedforward_layernorm.weight, axes: d -> d}
optional:
  head:
    present: {final_logit_softcapping: null}  # MaxText caps only the logits of a tied head.
adjust:
  # MaxText keeps these inside the weights; transformers applies them at run time.
  - {to: "*norm.weight", add: -1}
  - {to: model.embed_tokens.weight, divide: sqrt(d)}
  - {to: "*.q_proj.weight", multiply: sqrt(query_pre_attn_scalar)}
config:
  # The adjustment above cancels it, so any value gives the same model.
  defaults: {query_pre_attn_scalar: 256}
  only:
    normalize_embedding_logits: [true]  # It cancels the embedding's scale in the tied head.
    layer_types: {repeats: [sliding_attention, full_attention]}
  checks:
    - key: final_logit_softcapping
      is: null
      if: tie_word_embeddings
      notice: final_logit_softcapping is null, but MaxText's presets cap the logits of a tied head at 30.
