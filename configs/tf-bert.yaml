version: 1
description: BERT from google-research/bert, with its pre-training, classifier or SQuAD head.
extends: [parts/transformers, parts/plain-weights]
sizes:
  layer: num_hidden_layers
  v: vocab_size
  d: hidden_size
  f: intermediate_size
  h: num_attention_heads
  positions: max_position_embeddings
  types: type_vocab_size
  labels: num_labels
  two: 2
words:
  square: [self.query, self.key, self.value, output.dense]
trim: [v]
stacks:
  layer:
    to: bert.encoder.layer.{layer}.
    places: [{from: "bert/encoder/layer_{layer}/"}]
rules:
  - {from: bert/embeddings/word_embeddings, to: bert.embeddings.word_embeddings.weight, axes: v d -> v d}
  - from: bert/embeddings/position_embeddings
    to: bert.embeddings.position_embeddings.weight
    axes: positions d -> positions d
  - from: bert/embeddings/token_type_embeddings
    to: bert.embeddings.token_type_embeddings.weight
    axes: types d -> types d
  - {from: bert/embeddings/LayerNorm/gamma, to: bert.embeddings.LayerNorm.weight, axes: d -> d}
  - {from: bert/embeddings/LayerNorm/beta, to: bert.embeddings.LayerNorm.bias, axes: d -> d}

  - {in: layer, from: "attention/{square}/kernel", to: "attention.{square}.weight", axes: in d -> d in}
  - {in: layer, from: "attention/{square}/bias", to: "attention.{square}.bias", axes: (h size) -> (h size)}
  - {in: layer, from: attention/output/LayerNorm/gamma, to: attention.output.LayerNorm.weight, axes: d -> d}
  - {in: layer, from: attention/output/LayerNorm/beta, to: attention.output.LayerNorm.bias, axes: d -> d}
  - {in: layer, from: intermediate/dense/kernel, to: intermediate.dense.weight, axes: d f -> f d}
  - {in: layer, from: intermediate/dense/bias, to: intermediate.dense.bias, axes: f -> f}
  - {in: layer, from: output/dense/kernel, to: output.dense.weight, axes: f d -> d f}
  - {in: layer, from: output/dense/bias, to: output.dense.bias, axes: d -> d}
  - {in: layer, from: output/LayerNorm/gamma, to: output.LayerNorm.weight, axes: d -> d}
  - {in: layer, from: output/LayerNorm/beta, to: output.LayerNorm.bias, axes: d -> d}

  - {optional: pooler, from: bert/pooler/dense/kernel, to: bert.pooler.dense.weight, axes: in d -> d in}
  - {optional: pooler, from: bert/pooler/dense/bias, to: bert.pooler.dense.bias, axes: d -> d}

  - optional: pretraining
    from: cls/predictions/transform/dense/kernel
    to: cls.predictions.transform.dense.weight
    axes: in d -> d in
  - {optional: pretraining, from: cls/predictions/transform/dense/bias, to: cls.predictions.transform.dense.bias}
  - optional: pretraining
    from: cls/predictions/transform/LayerNorm/gamma
    to: cls.predictions.transform.LayerNorm.weight
  - {optional: pretraining, from: cls/predictions/transform/LayerNorm/beta, to: cls.predictions.transform.LayerNorm.bias}
  - {optional: pretraining, from: cls/predictions/output_bias, to: cls.predictions.bias, axes: v -> v}
  - {optional: pretraining, from: cls/seq_relationship/output_weights, to: cls.seq_relationship.weight}
  - {optional: pretraining, from: cls/seq_relationship/output_bias, to: cls.seq_relationship.bias}

  - {optional: classifier, from: output_weights, to: classifier.weight, axes: labels d -> labels d}
  - {optional: classifier, from: output_bias, to: classifier.bias, axes: labels -> labels}

  - {optional: squad, from: cls/squad/output_weights, to: qa_outputs.weight, axes: two d -> two d}
  - {optional: squad, from: cls/squad/output_bias, to: qa_outputs.bias, axes: two -> two}
optional:
  # Every class but the one for SQuAD has a pooler.
  pooler: {instead_of: squad}
  pretraining:
    present: {architectures: [BertForPreTraining], tie_word_embeddings: true}
  classifier:
    present: {architectures: [BertForSequenceClassification]}
    drops: [pretraining]
  squad:
    present: {architectures: [BertForQuestionAnswering], num_labels: 2}
    drops: [pretraining, pooler]
config:
  fixed: {model_type: bert, architectures: [BertModel]}
  required: {hidden_act: any}
  # Constants of the training code.
  defaults: {layer_norm_eps: 1e-12, pad_token_id: 0}
  checks:
    - key: hidden_act
      is: gelu
      notice: >-
        hidden_act is gelu, the exact form, which is right for the 2018 releases. The training code has used the
        tanh form since February 2019 under the same name; for such a model, --set hidden_act=gelu_new.
  only:
    position_embedding_type: [absolute]
  usual:
    hidden_act: [gelu, gelu_new, gelu_pytorch_tanh, relu, tanh, linear]
  keys_for: bert
  keys:
    architectures:
      kind: list
      one_of: [BertForPreTraining, BertForSequenceClassification, BertForQuestionAnswering, BertModel]
    hidden_size: integer
    intermediate_size: integer
    num_hidden_layers: integer
    num_attention_heads: integer
    max_position_embeddings: integer
    type_vocab_size: integer
    hidden_act: activation
    layer_norm_eps: number
    position_embedding_type: text
    is_decoder: {kind: boolean, one_of: [false], unless_written: "*crossattention*"}
    return_dict: boolean or null
    chunk_size_feed_forward: {kind: count, one_of: [0, 1]}  # It must divide the length of every input.
    hidden_dropout_prob: fraction
    attention_probs_dropout_prob: fraction
    classifier_dropout: fraction or null
    initializer_range: fraction
    pad_token_id: {kind: token or null, token: "[PAD]"}
    # The multilingual and Chinese releases have these in bert_config.json.
    directionality: unread
    pooler_fc_size: unread
    pooler_num_attention_heads: unread
    pooler_num_fc_layers: unread
    pooler_size_per_head: unread
    pooler_type: unread
beside:
  config: bert_config.json
  files: {vocab.txt: vocab.txt}
  notice: vocab.txt does not say whether text is lower-cased. Load a cased model's tokenizer with do_lower_case=False.
