# transformers' ViTModel, from an encoder with a class token. You add the rules for its positions.
version: 1
extends: [parts/transformers, parts/vit-blocks, parts/vit-image]
sizes: {rows: null}
text:
  norm1: layernorm_before
  norm2: layernorm_after
  query: attention.attention.query
  key: attention.attention.key
  value: attention.attention.value
  out: attention.output.dense
  fc1: intermediate.dense
  fc2: output.dense
  patches: vit.embeddings.patch_embeddings.projection
  last_norm: vit.layernorm
stacks:
  layer:
    to: vit.encoder.layer.{layer}.
rules:
  - {from: cls, to: vit.embeddings.cls_token, axes: 1 1 d -> 1 1 d}
config:
  fixed: {model_type: vit, qkv_bias: true}
  keys_for: vit
  keys:
    architectures: {kind: list, one_of: [ViTForImageClassification, ViTModel]}
    hidden_dropout_prob: fraction
    attention_probs_dropout_prob: fraction
    initializer_range: fraction
    encoder_stride: integer
    pooler_output_size: integer or null
    pooler_act: activation
