version: 1
description: >
  MaxText Gemma 1: model_name is gemma-2b or gemma-7b.
extends: [parts/transformers, parts/transformers-decoder, parts/maxtext, parts/maxtext-mlp]
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: pre_self_attention_norm.scale, to: input_layernorm.weight, axes: d -> d}
  # Gemma 2 has another norm under this name.
  - {in: layer, from: pre_ffw_norm.scale, to: post_attention_layernorm.weight, axes: d -> d}
adjust:
  # MaxText keeps these inside the weights; transformers applies them at run time.
  - {to: "*norm.weight", add: -1}
  - {to: model.embed_tokens.weight, divide: sqrt(d)}
  - {to: "*.q_proj.weight", multiply: sqrt(hd)}
config:
  fixed: {model_type: gemma, architectures: [GemmaForCausalLM], attention_bias: false}
  defaults:
    hidden_act: gelu_pytorch_tanh
    tie_word_embeddings: true  # Published configs leave it out.
    pad_token_id: 0
    eos_token_id: 1
    bos_token_id: 2
  preset: {rms_norm_eps: 1e-6, rope_theta: 10000.0, max_position_embeddings: 8192}
  only:
    normalize_embedding_logits: [true]  # It cancels the embedding's scale in the tied head.
    rms_norm_eps: [1e-6]  # The norms inside a layer take no other.
    use_bidirectional_attention: [false, null]
  keys_for: gemma
  keys:
    architectures: {kind: list, one_of: [GemmaForCausalLM]}
    # Published configs say gelu and mean the tanh form, which not every release of transformers knows.
    hidden_act: {kind: activation, rewrite: {from: gelu, to: gelu_pytorch_tanh}}
    hidden_activation: {kind: unread, use: hidden_act}
    use_bidirectional_attention: boolean or null
  trainer_keys:
    mlp_activations: {use: hidden_act, neutral: [[gelu, linear]]}
