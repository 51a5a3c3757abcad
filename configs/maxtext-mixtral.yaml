version: 1
description: >
  MaxText Mixtral: model_name is mixtral-*.
extends: [_maxtext-scaled-query, _maxtext-moe]
sizes: {e: num_local_experts}
text: {moe: MoeBlock_0, block: block_sparse_moe, gate: w1, up: w3, down: w2}
config:
  fixed: {model_type: mixtral, architectures: [MixtralForCausalLM]}
  defaults: {sliding_window: null, bos_token_id: 1, eos_token_id: 2}
  preset: {rope_theta: 1000000.0, num_experts_per_tok: 2}
