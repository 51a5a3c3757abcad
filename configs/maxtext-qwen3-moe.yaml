version: 1
description: >
  MaxText Qwen3 with experts: model_name is qwen3-*-a*b.
extends: [parts/maxtext, parts/maxtext-qwen3, parts/maxtext-moe]
sizes: {e: num_experts, f: moe_intermediate_size}
text: {moe: moe_block, block: mlp, gate: gate_proj, up: up_proj, down: down_proj}
config:
  fixed: {model_type: qwen3_moe, architectures: [Qwen3MoeForCausalLM], decoder_sparse_step: 1, mlp_only_layers: []}
  preset: {num_experts_per_tok: 8, norm_topk_prob: true}
  aliases: {num_local_experts: num_experts}
  checks:
    - key: norm_topk_prob
      is: false
      notice: MaxText's Qwen3 presets normalise the experts' weights. To match them, --set norm_topk_prob=true.
