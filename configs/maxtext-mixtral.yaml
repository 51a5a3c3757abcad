version: 1
description: >
  MaxText Mixtral: model_name is mixtral-*.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-two-norms, parts/maxtext-moe]
sizes: {e: num_local_experts}
text: {moe: MoeBlock_0, block: block_sparse_moe, gate: w1, up: w3, down: w2}
adjust:
  # MaxText keeps the attention scale in the query weights; transformers applies it at run time.
  - {to: "*.q_proj.weight", multiply: sqrt(hd)}
config:
  fixed: {model_type: mixtral, architectures: [MixtralForCausalLM]}
  defaults: {sliding_window: null, bos_token_id: 1, eos_token_id: 2}
  preset: {rms_norm_eps: 1e-5, rope_theta: 1000000.0, num_experts_per_tok: 2}
  checks:
    - key: sliding_window
      is: 4096
      notice: MaxText trains Mixtral with no sliding window. To match it, --set sliding_window=null.
  only:
    sliding_window: [null, 4096]  # A config that was copied from Mistral's has the second, which gets a notice.
  aliases: {num_experts: num_local_experts}
  keys_for: mixtral
  keys:
    architectures: {kind: list, one_of: [MixtralForCausalLM]}
    sliding_window: integer or null
    num_local_experts: integer
    num_experts_per_tok: {kind: integer, at_most: num_local_experts}
    router_jitter_noise: fraction
    output_router_logits: boolean
    router_aux_loss_coef: fraction
