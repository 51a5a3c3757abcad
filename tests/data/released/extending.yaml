version: 1
extends: nnx-llama
adjust:
  - {to: "*.o_proj.weight", multiply: 0.5}
config:
  defaults: {eos_token_id: 7}
