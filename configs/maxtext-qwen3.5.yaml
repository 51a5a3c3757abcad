version: 1
description: >
  MaxText Qwen3.5, text only, with or without experts: model_name is qwen3.5-*.
extends:
  - parts/transformers
  - parts/transformers-decoder
  - parts/plain-weights
  - parts/text-alone
  - parts/decoder
  - parts/maxtext-base
  - parts/maxtext-experts
  - parts/maxtext-qwen-hybrid
sizes: {fd: intermediate_size}
stacks:
  layer:
    kinds:
      moe: model_type == 'qwen3_5_moe_text'
rules:
  # MaxText has a group of columns for each key head. transformers has all q, then all k, then all v, and z apart.
  - in: layer
    kind: linear
    from: attention.in_proj_qkvz.kernel
    to: linear_attn.in_proj_{part}.weight
    axes: d (lg n) -> (lg n) d
    parts: {n: {q: lk, k: lk, v: lv * lh / lg, z: lv * lh / lg}}
    join: {qkv: [q, k, v]}
  - in: layer
    kind: linear
    from: attention.in_proj_ba.kernel
    to: linear_attn.in_proj_{part}.weight
    axes: d (lg n) -> (lg n) d
    parts: {n: {b: lh / lg, a: lh / lg}}
    tp: lg
  - {in: layer, from: mlp.wi_0.kernel, to: mlp.gate_proj.weight, axes: d fd -> fd d, tp: fd, optional: dense_model}
  - {in: layer, from: mlp.wi_1.kernel, to: mlp.up_proj.weight, axes: d fd -> fd d, tp: fd, optional: dense_model}
  - {in: layer, from: mlp.wi.kernel, to: "mlp.{gate_up}_proj.weight", axes: d gate_up fd -> fd d, tp: fd, optional: dense_model}
  - {in: layer, from: mlp.wo.kernel, to: mlp.down_proj.weight, axes: fd d -> d fd, tp: fd, optional: dense_model}
optional:
  dense_model:
    present:
      model_type: qwen3_5_text
      architectures: [Qwen3_5ForCausalLM]
      normalize_embedding_logits: {one_of: [false, true]}  # Only the dense preset turns it off.
    absent: {model_type: qwen3_5_moe_text, architectures: [Qwen3_5MoeForCausalLM]}
config:
  only:
    attn_output_gate: [true]
  usual:
    rope_scaling: null
  checks:
    - key: num_experts_per_tok
      is: null
      if: model_type == 'qwen3_5_moe_text'
      error: "num_experts_per_tok is missing: shapes cannot show it"
    - key: rope_scaling.rope_type
      if: rope_scaling.rope_type not in ['default', 'yarn']
      error: rope_scaling has a type that MaxText's Qwen3.5 does not have. Give --set rope_scaling=null
  trainer_keys:
    use_mrope: {neutral: [false, true]}
  keys_for: [qwen3_5_text, qwen3_5_moe_text]
  keys:
    architectures: {kind: list, one_of: [Qwen3_5ForCausalLM, Qwen3_5MoeForCausalLM]}
    rope_scaling: object or null  # It also has mrope_section, which only matters for images.
    attn_output_gate: boolean
    mamba_ssm_dtype: text
    mtp_num_hidden_layers: unread
    mtp_use_dedicated_embeddings: unread
