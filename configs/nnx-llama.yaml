version: 1
description: Llama in Flax NNX under transformers' own module names, with RoPE as in transformers.
extends: [parts/plain-weights, parts/decoder, parts/llama]
stacks:
  layer:
    places:
      - {from: layers., axis: 0, reverse: true}
      - from: layers_{layer}.
rules:
  - {from: embed_tokens.embedding, to: model.embed_tokens.weight, axes: v d -> v d, tp: v}
  - {from: norm.weight, to: model.norm.weight, axes: d -> d}
  - {from: lm_head.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: input_layernorm.weight, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: self_attn.q_proj.kernel, to: self_attn.q_proj.weight, axes: d (h hd) -> (h hd) d, tp: h}
  - {in: layer, from: self_attn.k_proj.kernel, to: self_attn.k_proj.weight, axes: d (g hd) -> (g hd) d, tp: g}
  - {in: layer, from: self_attn.v_proj.kernel, to: self_attn.v_proj.weight, axes: d (g hd) -> (g hd) d, tp: g}
  - {in: layer, from: self_attn.o_proj.kernel, to: self_attn.o_proj.weight, axes: (h hd) d -> d (h hd), tp: h}
  - {in: layer, from: post_attention_layernorm.weight, to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: mlp.gate_proj.kernel, to: mlp.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, from: mlp.up_proj.kernel, to: mlp.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, from: mlp.down_proj.kernel, to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
  # nnx.RMSNorm calls its parameter `scale`.
  - {from: norm.scale, to: model.norm.weight, axes: d -> d}
  - {in: layer, from: input_layernorm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_attention_layernorm.scale, to: post_attention_layernorm.weight, axes: d -> d}
reverse: {suffix: .value}
