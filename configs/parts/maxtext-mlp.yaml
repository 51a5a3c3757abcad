# MaxText's gated MLP, plain or with fused_mlp.
version: 1
words:
  gate_up: [gate, up]
rules:
  - {in: layer, from: "mlp${suffix}.wi_0.kernel", to: mlp.gate_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, from: "mlp${suffix}.wi_1.kernel", to: mlp.up_proj.weight, axes: d f -> f d, tp: f}
  - {in: layer, from: "mlp${suffix}.wi.kernel", to: "mlp.{gate_up}_proj.weight", axes: d gate_up f -> f d, tp: f}
  - {in: layer, from: "mlp${suffix}.wo.kernel", to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
