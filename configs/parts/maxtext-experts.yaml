# MaxText's routed experts, for a family that has other MLPs too. It says which layers are of the kind `moe`, and what
# ${moe} is called. Without other MLPs, parts/maxtext-moe is enough.
version: 1
sizes: {fe: moe_intermediate_size}
words:
  gate_up: [gate, up]
rules:
  - {in: layer, kind: moe, from: "${moe}.gate.kernel", to: mlp.gate.weight, axes: d e -> e d}
  - {in: layer, kind: moe, from: "${moe}.wi_0", to: "mlp.experts.{e}.gate_proj.weight", axes: e d fe -> fe d, tp: fe}
  - {in: layer, kind: moe, from: "${moe}.wi_1", to: "mlp.experts.{e}.up_proj.weight", axes: e d fe -> fe d, tp: fe}
  - {in: layer, kind: moe, from: "${moe}.wo", to: "mlp.experts.{e}.down_proj.weight", axes: e fe d -> d fe, tp: fe}
  # prefuse_moe_weights
  - in: layer
    kind: moe
    from: ${moe}.wi
    to: mlp.experts.{e}.{gate_up}_proj.weight
    axes: e d (gate_up fe) -> fe d
    tp: fe
    assume: that fused experts hold all of the gate and then all of the up projection, as in training
layouts:
  # These are the names in memory, which transformers' distributed loader does not translate to.
  dcp:
    join:
      model.layers.{layer}.mlp.experts.gate_up_proj:
        from: ["model.layers.{layer}.mlp.experts.{e}.gate_proj.weight", "model.layers.{layer}.mlp.experts.{e}.up_proj.weight"]
        kind: moe
      model.layers.{layer}.mlp.experts.down_proj:
        from: ["model.layers.{layer}.mlp.experts.{e}.down_proj.weight"]
        kind: moe
