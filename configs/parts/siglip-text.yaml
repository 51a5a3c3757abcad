# transformers' SiglipTextModel, from big_vision's text transformer.
version: 1
extends: [parts/transformers, parts/vit-blocks]
sizes:
  v: vocab_size
  positions: max_position_embeddings
  projection: projection_size
stacks:
  layer:
    to: text_model.encoder.layers.{layer}.
    places:
      - from: Encoder_0.encoderblock_{layer}.
      - {from: Encoder_0.encoderblock., axis: 0}
rules:
  - {from: Embed_0.embedding, to: text_model.embeddings.token_embedding.weight, axes: v d -> v d}
  - {from: pos_embedding, to: text_model.embeddings.position_embedding.weight, axes: 1 positions d -> positions d}
  - {from: Encoder_0.encoder_norm.scale, to: text_model.final_layer_norm.weight, axes: d -> d}
  - {from: Encoder_0.encoder_norm.bias, to: text_model.final_layer_norm.bias, axes: d -> d}
  - {from: head.kernel, to: text_model.head.weight, axes: d projection -> projection d}
  - {from: head.bias, to: text_model.head.bias, axes: projection -> projection}
config:
  fixed: {model_type: siglip_text_model}
  # Of the poolings last, first, mean and max, which leave the same arrays, transformers has only this one.
  defaults: {pool_type: last}
  only: {pool_type: [last]}
  keys_for: siglip_text_model
  keys:
    max_position_embeddings: integer
    projection_size: integer
    attention_dropout: fraction
    # The model reads no token id, and the class's own lie outside the published vocabulary.
    bos_token_id: count or null
    eos_token_id: any
