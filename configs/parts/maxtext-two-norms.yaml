# MaxText's decoders other than Gemma: two norms in a layer, and a head that may be tied.
version: 1
rules:
  - {from: decoder.logits_dense.kernel, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: pre_self_attention_layer_norm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_self_attention_layer_norm.scale, to: post_attention_layernorm.weight, axes: d -> d}
adjust:
  # With a tied head MaxText divides the logits by sqrt(d), unless the run turned that off.
  - {to: model.norm.weight, divide: sqrt(d), when: [tie_word_embeddings, normalize_embedding_logits]}
config:
  defaults: {hidden_act: silu}
  keys:
    normalize_embedding_logits:
      kind: boolean
      needs: tie_word_embeddings
      free: true
      hint: The head is tied. Give --set normalize_embedding_logits=true, which is MaxText's default, or false if its settings or preset turn that off
  checks:
    - key: hidden_act
      is: gelu
      notice: MaxText's gelu is the tanh form. To match it, --set hidden_act=gelu_pytorch_tanh.
