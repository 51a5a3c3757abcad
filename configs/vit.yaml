version: 1
description: ViT with a class token, from google-research/vision_transformer.
# Its fine-tuning script saves the tuple (parameters, optimizer state, step).
prefixes: ["0."]
components:
  # The first one that fits is the model.
  pooler:
    with: [pre_logits]
    mapping: [parts/vit-encoder, parts/vit-pooler, parts/vit-positions]
  classifier:
    mapping: [parts/vit-encoder, parts/vit-classifier, parts/vit-positions]
