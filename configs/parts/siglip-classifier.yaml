# transformers' SiglipForImageClassification, whose head reads the mean of the patches.
version: 1
extends: [parts/transformers]
floats_only: true
sizes: {d: null, labels: num_labels}
components:
  encoder: {mapping: parts/siglip-image, config: vision_config, sizes: {d: d}}
rules:
  - {from: head.kernel, to: classifier.weight, axes: d labels -> labels d}
  - {from: head.bias, to: classifier.bias, axes: labels -> labels}
config:
  fixed: {model_type: siglip, architectures: [SiglipForImageClassification]}
  # The poolings gap and 0 leave the same arrays, and transformers has only the first.
  preset: {pool_type: gap}
  only: {pool_type: [gap]}
  keys_for: siglip
  keys:
    architectures: {kind: list, one_of: [SiglipForImageClassification]}
    model_type:
      kind: text
      hint: For the encoder alone, a siglip_vision_model, leave its classifier out with --ignore '*head'
    initializer_factor: number
    vision_config: object
    text_config: unread
