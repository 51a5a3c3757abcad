# transformers' SiglipVisionModel, from an encoder without a class token.
version: 1
extends: [parts/transformers, parts/vit-blocks, parts/vit-image]
sizes: {rows: null}
text:
  patches: vision_model.embeddings.patch_embedding
  last_norm: vision_model.post_layernorm
  pool: MAPHead_0.MultiHeadDotProductAttention_0
stacks:
  layer:
    to: vision_model.encoder.layers.{layer}.
rules:
  - optional: positions
    from: "[Transformer.][posembed_input.]pos_embedding"
    to: vision_model.embeddings.position_embedding.weight
    axes: 1 rows d -> rows d
    implies: {rows: side * side}

  - {optional: map, from: MAPHead_0.probe, to: vision_model.head.probe, axes: 1 1 d -> 1 1 d}
  - optional: map
    from: ${pool}.{part}.kernel
    to: vision_model.head.attention.in_proj_weight
    axes: d n hd -> (n hd) d
    join: {n: {query: h, key: h, value: h}}
  - optional: map
    from: ${pool}.{part}.bias
    to: vision_model.head.attention.in_proj_bias
    axes: n hd -> (n hd)
    join: {n: {query: h, key: h, value: h}}
  - {optional: map, from: "${pool}.out.kernel", to: vision_model.head.attention.out_proj.weight, axes: h hd d -> d (h hd)}
  - {optional: map, from: "${pool}.out.bias", to: vision_model.head.attention.out_proj.bias, axes: d -> d}
  - {optional: map, from: MAPHead_0.LayerNorm_0.scale, to: vision_model.head.layernorm.weight, axes: d -> d}
  - {optional: map, from: MAPHead_0.LayerNorm_0.bias, to: vision_model.head.layernorm.bias, axes: d -> d}
  - {optional: map, from: MAPHead_0.MlpBlock_0.Dense_0.kernel, to: vision_model.head.mlp.fc1.weight, axes: d f -> f d}
  - {optional: map, from: MAPHead_0.MlpBlock_0.Dense_0.bias, to: vision_model.head.mlp.fc1.bias, axes: f -> f}
  - {optional: map, from: MAPHead_0.MlpBlock_0.Dense_1.kernel, to: vision_model.head.mlp.fc2.weight, axes: f d -> d f}
  - {optional: map, from: MAPHead_0.MlpBlock_0.Dense_1.bias, to: vision_model.head.mlp.fc2.bias, axes: d -> d}
constants:
  - to: vision_model.embeddings.position_embedding.weight
    instead_of: positions
    sincos2d: [(image_size // p) * (image_size // p), d]
    assume: posemb=sincos2d, since no pos_embedding is stored
optional:
  map:
    present: {vision_use_head: true}
    absent: {vision_use_head: false}
refuse:
  layers behind the pooling, which SiglipVisionModel has no place for; without them it gives the features that they read: [head, pre_logits]
config:
  fixed: {model_type: siglip_vision_model, architectures: [SiglipVisionModel]}
  keys_for: siglip_vision_model
  keys:
    architectures: {kind: list, one_of: [SiglipVisionModel]}
    attention_dropout: fraction
