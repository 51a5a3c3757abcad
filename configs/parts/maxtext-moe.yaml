# MaxText's routed experts. A family says what the block and the three projections are called on either side.
version: 1
rules:
  - {in: layer, from: "${moe}.gate.kernel", to: "${block}.gate.weight", axes: d e -> e d}
  - {in: layer, from: "${moe}.wi_0", to: "${block}.experts.{e}.${gate}.weight", axes: e d f -> f d, tp: f}
  - {in: layer, from: "${moe}.wi_1", to: "${block}.experts.{e}.${up}.weight", axes: e d f -> f d, tp: f}
  - {in: layer, from: "${moe}.wo", to: "${block}.experts.{e}.${down}.weight", axes: e f d -> d f, tp: f}
  # prefuse_moe_weights
  - in: layer
    from: ${moe}.wi
    to: ${block}.experts.{e}.{gate_up}.weight
    axes: e d (gate_up f) -> f d
    tp: f
    assume: that fused experts hold all of the gate and then all of the up projection, as in training
words:
  gate_up: ["${gate}", "${up}"]
layouts:
  # These are the names in memory, which transformers' distributed loader does not translate to.
  dcp:
    join:
      model.layers.{layer}.mlp.gate.weight:
        from: ["model.layers.{layer}.${block}.gate.weight"]
      model.layers.{layer}.mlp.experts.gate_up_proj: &gate_up
        from:
          - model.layers.{layer}.${block}.experts.{e}.${gate}.weight
          - model.layers.{layer}.${block}.experts.{e}.${up}.weight
      model.layers.{layer}.mlp.experts.down_proj: &down
        from: ["model.layers.{layer}.${block}.experts.{e}.${down}.weight"]
  vllm:
    join:
      model.layers.{layer}.${block}.experts.routed_experts.w13_weight: *gate_up
      model.layers.{layer}.${block}.experts.routed_experts.w2_weight: *down
