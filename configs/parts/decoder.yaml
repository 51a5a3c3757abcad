# A decoder-only language model as transformers and vLLM name it. Families add where its arrays are.
version: 1
sizes:
  layer: num_hidden_layers
  v: vocab_size
  d: hidden_size
  f: intermediate_size
  h: num_attention_heads
  g: num_key_value_heads
  hd: head_dim
stacks:
  layer:
    to: model.layers.{layer}.
optional:
  head:
    present: {tie_word_embeddings: false}
    absent: {tie_word_embeddings: true}
ties:
  lm_head.weight: {same_as: model.embed_tokens.weight, when: [tie_word_embeddings]}
config:
  required: {rope_theta: number, rms_norm_eps: number, max_position_embeddings: integer}
layouts:
  dcp:
    tied: both
  vllm:
    tied: copy
    repeat: [g]
    pad: {v: 64}
    join:
      model.layers.{layer}.self_attn.qkv_proj.weight:
        from:
          - model.layers.{layer}.self_attn.q_proj.weight
          - model.layers.{layer}.self_attn.k_proj.weight
          - model.layers.{layer}.self_attn.v_proj.weight
      model.layers.{layer}.self_attn.qkv_proj.bias:
        from:
          - model.layers.{layer}.self_attn.q_proj.bias
          - model.layers.{layer}.self_attn.k_proj.bias
          - model.layers.{layer}.self_attn.v_proj.bias
      model.layers.{layer}.mlp.gate_up_proj.bias:
        from:
          - model.layers.{layer}.mlp.gate_proj.bias
          - model.layers.{layer}.mlp.up_proj.bias
      model.layers.{layer}.mlp.gate_up_proj.weight:
        from:
          - model.layers.{layer}.mlp.gate_proj.weight
          - model.layers.{layer}.mlp.up_proj.weight
    scalars:
      model.layers.{layer}.self_attn.attn._q_scale: 1.0
      model.layers.{layer}.self_attn.attn._k_scale: 1.0
      model.layers.{layer}.self_attn.attn._v_scale: 1.0
      model.layers.{layer}.self_attn.attn._prob_scale: 1.0
