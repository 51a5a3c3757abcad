version: 1
description: SigLIP and SigLIP 2 at a fixed resolution, with both towers, from google-research/big_vision.
extends: [parts/transformers]
floats_only: true
components:
  image:
    mapping:
      extends: parts/siglip-image
      config:
        checks:
          - key: vision_use_head
            is: false
            error: The image tower has no MAPHead_0, and SiglipModel can pool in no other way
    from: img.
    config: vision_config
    sizes: {embedding_width: d}
  text:
    mapping: parts/siglip-text
    from: txt.
    config: text_config
    sizes: {embedding_width: projection}
rules:
  - {from: t, to: logit_scale, axes: 1 -> 1}  # Both sides store the logarithm.
  - {optional: bias, from: b, to: logit_bias, axes: 1 -> 1}
constants:
  - {to: logit_bias, instead_of: bias, shape: [1], value: 0, assume: "a logit_bias of 0, since no `b` is stored"}
refuse:
  a projection that SiglipModel has no place for, and without which the towers' embeddings do not match: [img.head, img.pre_logits]
  a second table of positions; add it to txt/pos_embedding and save again, since the model is wrong without it: [txt.Encoder_0.pos_embedding]
  attention pooling of the text, where SiglipModel takes the last token: [txt.MAPHead_0]
  a class token, which SiglipModel has no place for: [img.cls]
config:
  fixed: {model_type: siglip, architectures: [SiglipModel]}
  keys_for: siglip
  keys:
    architectures: {kind: list, one_of: [SiglipModel]}
    initializer_factor: number
    text_config: object
    vision_config: object
