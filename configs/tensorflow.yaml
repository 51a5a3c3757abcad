version: 1
description: Any TensorFlow or Keras model, as a state dict by PyTorch's conventions. Used when no family is near.
extends: [parts/generic, parts/attention]
rules:
  - {from: "**.moving_mean", to: "**.running_mean"}
  - {from: "**.moving_variance", to: "**.running_var"}
  - {from: "**.embeddings", to: "**.weight"}
  # A separable convolution is two of PyTorch's.
  - from: "**.depthwise_kernel"
    with: "**.pointwise_kernel"
    to: "**.depthwise.weight"
    axes: &depthwise height width in copies -> (in copies) 1 height width
  - from: "**.depthwise_kernel"
    with: "**.pointwise_kernel"
    to: "**.depthwise.weight"
    axes: &depthwise_1d width in copies -> (in copies) 1 width
  - {from: "**.pointwise_kernel", to: "**.pointwise.weight", axes: height width in out -> out in height width}
  - {from: "**.pointwise_kernel", to: "**.pointwise.weight", axes: width in out -> out in width}
  - {from: "**.depthwise_kernel", to: "**.weight", axes: *depthwise}
  - {from: "**.depthwise_kernel", to: "**.weight", axes: *depthwise_1d}
  # Keras 3 calls a depthwise kernel `kernel` too, so only the layer's name shows it.
  - from: "**.*{depthwise}*.kernel"
    to: "**.*{depthwise}*.weight"
    axes: *depthwise
    assume: &named a convolution with such a name is a depthwise one
  - {from: "**.*{depthwise}*.kernel", to: "**.*{depthwise}*.weight", axes: *depthwise_1d, assume: *named}
words:
  depthwise: [depthwise, dwconv, conv_dw]
