version: 1
description: >
  MaxText Qwen3 with experts: model_name is qwen3-*-a*b.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-qwen3, parts/maxtext-moe]
sizes: {e: num_experts, f: moe_intermediate_size}
text: {moe: moe_block, block: mlp, gate: gate_proj, up: up_proj, down: down_proj}
config:
  fixed: {model_type: qwen3_moe, architectures: [Qwen3MoeForCausalLM], decoder_sparse_step: 1, mlp_only_layers: []}
  preset: {num_experts_per_tok: 8, norm_topk_prob: true}
  aliases: {num_local_experts: num_experts}
  only:
    norm_topk_prob: [true]  # MaxText takes the softmax over the chosen experts, whatever its own flag says.
  keys_for: qwen3_moe
  keys:
    architectures: {kind: list, one_of: [Qwen3MoeForCausalLM]}
    moe_intermediate_size: integer
    num_experts: integer
    num_experts_per_tok: {kind: integer, at_most: num_experts}
    norm_topk_prob: boolean
    decoder_sparse_step: integer
    mlp_only_layers: list
    output_router_logits: boolean
    router_aux_loss_coef: fraction
layouts:
  vllm:
    join:
      # vLLM holds the router under both names, and its loader takes only the first in the alphabet.
      model.layers.{layer}.mlp.experts.gate.weight:
        from: ["model.layers.{layer}.mlp.gate.weight"]
