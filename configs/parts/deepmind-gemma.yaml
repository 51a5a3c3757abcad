# DeepMind's gemma library: flat, nested or stacked.
version: 1
extends: [parts/plain-weights, parts/decoder, parts/gemma-einsums]
prefixes: [rlx_networks/policy_network/transformer/, rlx_networks/policy_network/, transformer/]
words:
  gate_up: [gate, up]
stacks:
  layer:
    places:
      - from: layer_{layer}.
      - {from: "stacked_layers.attention_type_{slot}.", axis: 0, cycle: auto}
rules:
  # Gemma 2 2B has the second orientation. The shape decides.
  - {in: layer, from: "mlp.gating_einsum[.w]", to: "mlp.{gate_up}_proj.weight", axes: gate_up f d -> f d, tp: f}
  - {in: layer, from: "mlp.gating_einsum[.w]", to: "mlp.{gate_up}_proj.weight", axes: gate_up d f -> f d, tp: f}
  - {in: layer, from: "mlp.linear[.w]", to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
