version: 1
description: >
  MaxText Qwen3-Next: model_name is qwen3-next-*.
extends:
  - parts/transformers
  - parts/transformers-decoder
  - parts/plain-weights
  - parts/decoder
  - parts/maxtext-base
  - parts/maxtext-experts
  - parts/maxtext-qwen-hybrid
sizes: {qkvz: null, ba: null}
rules:
  # Each key head has a group of columns. transformers reads them in the same order.
  - in: layer
    kind: linear
    from: attention.in_proj_qkvz.kernel
    to: linear_attn.in_proj_qkvz.weight
    axes: d (lg qkvz) -> (lg qkvz) d
    implies: {channels: lg * qkvz - lh * lv}
    tp: lg
  - in: layer
    kind: linear
    from: attention.in_proj_ba.kernel
    to: linear_attn.in_proj_ba.weight
    axes: d (lg ba) -> (lg ba) d
    implies: {lh: lg * ba / 2}
    tp: lg
config:
  fixed: {model_type: qwen3_next, architectures: [Qwen3NextForCausalLM], norm_topk_prob: true}
  preset: {num_experts_per_tok: 10}
  keys_for: qwen3_next
  keys:
    architectures: {kind: list, one_of: [Qwen3NextForCausalLM]}
