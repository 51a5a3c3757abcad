# What lies around parts/vit-blocks in an image encoder, apart from its positions and its pooling.
version: 1
sizes:
  p: patch_size
  y: null
  x: null
  c: num_channels
  side: null  # The number of patches along the image's edge
stacks:
  layer:
    places:
      - from: Transformer.encoderblock_{layer}.
      - {from: Transformer.encoderblock., axis: 0}
rules:
  - {from: embedding.kernel, to: "${patches}.weight", axes: y x c d -> d c y x, implies: {p: y, x: p}}
  - {from: embedding.bias, to: "${patches}.bias", axes: d -> d}
  - {from: Transformer.encoder_norm.scale, to: "${last_norm}.weight", axes: d -> d}
  - {from: Transformer.encoder_norm.bias, to: "${last_norm}.bias", axes: d -> d}
optional:
  positions:
    present: {posemb: learn}
    absent: {posemb: sincos2d}
refuse:
  the ResNet of a hybrid, which transformers' class has no place for: [conv_root, gn_root, "block[0-9]"]
config:
  defaults: {image_size: null}
  computed:
    # An image may end in less than a whole patch, as 384 pixels do with patches of 14.
    image_size: >-
      image_size if posemb == 'sincos2d' or (image_size != null and image_size // p == side) else side * p
  keys:
    patch_size: integer
    num_channels: integer
    image_size:
      kind: integer
      free: true
      hint: If no positions are stored, shapes cannot show it. Give the size used in training, as in --set image_size=224
