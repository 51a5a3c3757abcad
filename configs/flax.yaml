version: 1
description: Any Flax model, Linen or NNX, as a state dict by PyTorch's conventions. Used when no family is near.
extends: [parts/generic, parts/attention]
rules:
  - {from: "**.mean", with: "**.var", to: "**.running_mean"}
  - {from: "**.var", with: "**.mean", to: "**.running_var"}
