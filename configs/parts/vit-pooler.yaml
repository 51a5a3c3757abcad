# Completes parts/vit-encoder with `pre_logits`, which pre-training puts before the head. That is ViTModel's pooler.
version: 1
sizes: {pooled: pooler_output_size}
rules:
  - {from: pre_logits.kernel, to: vit.pooler.dense.weight, axes: d pooled -> pooled d}
  - {from: pre_logits.bias, to: vit.pooler.dense.bias, axes: pooled -> pooled}
leave_out:
  ViTForImageClassification has no pre_logits, so this is a ViTModel, whose pooler_output is what the head read: [head]
config:
  fixed: {architectures: [ViTModel], pooler_act: tanh}
  checks:
    - key: id2label
      if: id2label != null
      error: &no_labels >-
        The config is a classifier's, but ViTForImageClassification has no place for pre_logits and would give wrong
        logits. For a ViTModel without the head, leave out --config
    - {key: num_labels, if: num_labels != null, error: *no_labels}
