# Multi-head attention as Flax and Keras keep it, with the heads on an axis of their own.
version: 1
words:
  projection: [query, key, value]
  output: [out, attention_output, output_dense, _output_dense]
rules:
  - from: "**.{projection}.kernel"
    to: "**.{projection}.weight"
    axes: in heads size -> (heads size) in
    assume: &heads the 3-D kernels of an attention module hold heads, not stacked layers
  - {from: "**.{projection}.bias", to: "**.{projection}.bias", axes: heads size -> (heads size)}
  - from: "**.{output}.kernel"
    with: "**.query.kernel"
    to: "**.{output}.weight"
    axes: heads size out -> out (heads size)
    assume: *heads
