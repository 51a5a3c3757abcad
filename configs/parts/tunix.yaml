# What every model of Tunix's own has: numbered layers, and a gated MLP of three kernels.
version: 1
extends: [parts/plain-weights, parts/decoder]
stacks:
  layer:
    places:
      - {from: "layers.{layer}.", reverse: true}
rules:
  - {in: layer, from: mlp.gate_proj.kernel, to: mlp.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, from: mlp.up_proj.kernel, to: mlp.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, from: mlp.down_proj.kernel, to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
reverse: {suffix: .value, folder: 0/model_params}
