# What Flax and TensorFlow have in common. The first rule whose name and rank fit takes an array.
version: 1
generic: true
rules:
  - {from: "**.kernel", to: "**.weight", axes: in out -> out in}
  - from: "**.kernel"
    to: "**.weight"
    axes: width in out -> out in width
    assume: a 3-D kernel is a 1-D convolution, not attention heads or stacked layers
  - from: "**.kernel"
    to: "**.weight"
    axes: height width in out -> out in height width
    assume: a 4-D kernel is a 2-D convolution, not a transposed or depthwise one or stacked layers
  - from: "**.kernel"
    to: "**.weight"
    axes: depth height width in out -> out in depth height width
    assume: a 5-D kernel is a 3-D convolution, not a transposed one or stacked layers
  - {from: "**.scale", to: "**.weight"}
  - {from: "**.embedding", to: "**.weight"}
  - {from: "**.gamma", to: "**.weight"}
  - {from: "**.beta", to: "**.bias"}
  - {from: "**", to: "**"}
