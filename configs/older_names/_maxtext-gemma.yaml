version: 1
extends: [parts/maxtext, parts/maxtext-mlp]
rules:
  - {in: layer, from: "pre_self_attention_norm${suffix}.scale", to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: "post_self_attention_norm${suffix}.scale", to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: "pre_ffw_norm${suffix}.scale", to: pre_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: "post_ffw_norm${suffix}.scale", to: post_feedforward_layernorm.weight, axes: d -> d}
adjust:
  # MaxText keeps both inside the weights; transformers applies them at run time.
  - {to: "*norm.weight", add: -1}
  - {to: model.embed_tokens.weight, divide: sqrt(d)}
