# Completes parts/vit-encoder with a `head` that reads the class token, if there is one.
version: 1
sizes: {labels: num_labels}
rules:
  - {optional: head, from: head.kernel, to: classifier.weight, axes: d labels -> labels d}
  - {optional: head, from: head.bias, to: classifier.bias, axes: labels -> labels}
optional:
  head:
    present: {architectures: [ViTForImageClassification]}
config:
  fixed: {architectures: [ViTModel]}
  checks:
    - key: architectures
      is: [ViTModel]
      notice: The model has neither a head nor pre_logits. Load it as ViTModel with add_pooling_layer=False.
