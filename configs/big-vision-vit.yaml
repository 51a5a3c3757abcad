version: 1
description: One image encoder from google-research/big_vision, with the pooling tok, map or gap.
prefixes: ["0."]
components:
  # The first one that fits is the model. transformers' ViT always has a class token, and SigLIP never has one.
  tok_with_pre_logits:
    with: [cls, pre_logits]
    mapping: [parts/vit-encoder, parts/vit-pooler, parts/big-vision-positions]
  tok:
    with: [cls]
    mapping: [parts/vit-encoder, parts/vit-classifier, parts/big-vision-positions]
  map: {with: [MAPHead_0], mapping: parts/siglip-image}
  gap_with_pre_logits: {with: [pre_logits], mapping: parts/siglip-image}
  gap_with_head: {with: [head], mapping: parts/siglip-classifier}
  gap: {mapping: parts/siglip-image}
