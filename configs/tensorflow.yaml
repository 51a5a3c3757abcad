version: 1
description: Any TensorFlow or Keras model, as a state dict by PyTorch's conventions. Used when no family is near.
extends: [_generic, _attention]
rules:
  - {from: "**.moving_mean", to: "**.running_mean"}
  - {from: "**.moving_variance", to: "**.running_var"}
  - {from: "**.embeddings", to: "**.weight"}
  # A separable convolution is two of PyTorch's.
  - from: "**.depthwise_kernel"
    with: "**.pointwise_kernel"
    to: "**.depthwise.weight"
    axes: &depthwise height width in copies -> (in copies) 1 height width
  - {from: "**.pointwise_kernel", to: "**.pointwise.weight", axes: height width in out -> out in height width}
  - {from: "**.depthwise_kernel", to: "**.weight", axes: *depthwise}
  - {from: "**.depthwise_conv2d*.kernel", to: "**.depthwise_conv2d*.weight", axes: *depthwise}
