version: 1
description: T5 1.0, T5 1.1 and mT5 from T5X.
extends: [parts/transformers, parts/plain-weights]
sizes:
  enc: num_layers
  dec: num_decoder_layers
  v: vocab_size
  d: d_model
  f: d_ff
  h: num_heads
  hd: d_kv
  buckets: relative_attention_num_buckets
words:
  side: [encoder, decoder]
trim: [v]
stacks:
  enc:
    to: encoder.block.{enc}.
    places: [{from: "encoder.layers_{enc}."}]
  dec:
    to: decoder.block.{dec}.
    places: [{from: "decoder.layers_{dec}."}]
rules:
  - {from: token_embedder.embedding, to: shared.weight, axes: v d -> v d}
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, optional: head}
  - {from: encoder.encoder_norm.scale, to: encoder.final_layer_norm.weight, axes: d -> d}
  - {from: decoder.decoder_norm.scale, to: decoder.final_layer_norm.weight, axes: d -> d}
  - from: "{side}.relpos_bias.rel_embedding"
    to: "{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    axes: h buckets -> buckets h

  - {in: enc, from: pre_attention_layer_norm.scale, to: layer.0.layer_norm.weight, axes: d -> d}
  - {in: enc, from: attention.query.kernel, to: layer.0.SelfAttention.q.weight, axes: &in d (h hd) -> (h hd) d}
  - {in: enc, from: attention.key.kernel, to: layer.0.SelfAttention.k.weight, axes: *in}
  - {in: enc, from: attention.value.kernel, to: layer.0.SelfAttention.v.weight, axes: *in}
  - {in: enc, from: attention.out.kernel, to: layer.0.SelfAttention.o.weight, axes: &out (h hd) d -> d (h hd)}
  - {in: enc, from: pre_mlp_layer_norm.scale, to: layer.1.layer_norm.weight, axes: d -> d}
  - {in: enc, from: mlp.wi.kernel, to: layer.1.DenseReluDense.wi.weight, axes: d f -> f d, optional: plain}
  - {in: enc, from: mlp.wi_0.kernel, to: layer.1.DenseReluDense.wi_0.weight, axes: d f -> f d, optional: gated}
  - {in: enc, from: mlp.wi_1.kernel, to: layer.1.DenseReluDense.wi_1.weight, axes: d f -> f d, optional: gated}
  - {in: enc, from: mlp.wo.kernel, to: layer.1.DenseReluDense.wo.weight, axes: f d -> d f}

  - {in: dec, from: pre_self_attention_layer_norm.scale, to: layer.0.layer_norm.weight, axes: d -> d}
  - {in: dec, from: self_attention.query.kernel, to: layer.0.SelfAttention.q.weight, axes: *in}
  - {in: dec, from: self_attention.key.kernel, to: layer.0.SelfAttention.k.weight, axes: *in}
  - {in: dec, from: self_attention.value.kernel, to: layer.0.SelfAttention.v.weight, axes: *in}
  - {in: dec, from: self_attention.out.kernel, to: layer.0.SelfAttention.o.weight, axes: *out}
  - {in: dec, from: pre_cross_attention_layer_norm.scale, to: layer.1.layer_norm.weight, axes: d -> d}
  - {in: dec, from: encoder_decoder_attention.query.kernel, to: layer.1.EncDecAttention.q.weight, axes: *in}
  - {in: dec, from: encoder_decoder_attention.key.kernel, to: layer.1.EncDecAttention.k.weight, axes: *in}
  - {in: dec, from: encoder_decoder_attention.value.kernel, to: layer.1.EncDecAttention.v.weight, axes: *in}
  - {in: dec, from: encoder_decoder_attention.out.kernel, to: layer.1.EncDecAttention.o.weight, axes: *out}
  - {in: dec, from: pre_mlp_layer_norm.scale, to: layer.2.layer_norm.weight, axes: d -> d}
  - {in: dec, from: mlp.wi.kernel, to: layer.2.DenseReluDense.wi.weight, axes: d f -> f d, optional: plain}
  - {in: dec, from: mlp.wi_0.kernel, to: layer.2.DenseReluDense.wi_0.weight, axes: d f -> f d, optional: gated}
  - {in: dec, from: mlp.wi_1.kernel, to: layer.2.DenseReluDense.wi_1.weight, axes: d f -> f d, optional: gated}
  - {in: dec, from: mlp.wo.kernel, to: layer.2.DenseReluDense.wo.weight, axes: f d -> d f}
optional:
  # Tying also scales the decoder's output, so this key must be written either way.
  head:
    present: {tie_word_embeddings: false}
    absent: {tie_word_embeddings: true}
  plain:
    instead_of: gated
    present: {feed_forward_proj: {one_of: [relu, gelu, gelu_new, silu]}}
  gated:
    present: {feed_forward_proj: {one_of: [gated-gelu, gated-silu, gated-relu]}}
refuse:
  the scalable T5X variant, which is another model (UMT5): ["encoder.encoder.*", "decoder.decoder.*"]
config:
  fixed: {model_type: t5, architectures: [T5ForConditionalGeneration], is_encoder_decoder: true}
  # Constants of the training code and its vocabulary.
  defaults:
    relative_attention_max_distance: 128
    layer_norm_epsilon: 1e-6
    pad_token_id: 0
    eos_token_id: 1
    decoder_start_token_id: 0
  derived: {dense_act_fn: feed_forward_proj, is_gated_act: feed_forward_proj}
  aliases:
    scale_decoder_outputs: tie_word_embeddings  # transformers 5 saves the real choice under this key.
    hidden_size: d_model
    head_dim: d_kv
    num_attention_heads: num_heads
    num_hidden_layers: num_layers
  checks:
    - key: feed_forward_proj
      is: gelu
      notice: T5X's gelu is the tanh form. To match it, --set feed_forward_proj=gelu_new.
  trainer_keys:
    mlp_activations: {use: feed_forward_proj}
    logits_via_embedding: {use: tie_word_embeddings}
    max_distance: {use: relative_attention_max_distance}
  keys_for: t5
  keys:
    architectures: {kind: list, one_of: [T5ForConditionalGeneration]}
    d_model: integer
    d_kv: integer
    d_ff: integer
    num_heads: integer
    num_layers: integer
    num_decoder_layers: integer
    is_encoder_decoder: {kind: boolean, one_of: [true]}
    relative_attention_num_buckets: integer
    relative_attention_max_distance: {kind: integer, at_least: relative_attention_num_buckets / 2 + 1}
    layer_norm_epsilon: number
    feed_forward_proj: text
    dense_act_fn:
      kind: activation
      table: {relu: relu, gelu: gelu, gelu_new: gelu_new, silu: silu, gated-gelu: gelu_new, gated-silu: silu, gated-relu: relu}
    is_gated_act:
      kind: boolean
      table: {relu: false, gelu: false, gelu_new: false, silu: false, gated-gelu: true, gated-silu: true, gated-relu: true}
    dropout_rate: fraction
    classifier_dropout: fraction
    initializer_factor: number
    decoder_start_token_id: token
    n_positions: unread
