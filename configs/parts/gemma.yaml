# What the configs of Gemma 2 and 3 have in common.
version: 1
config:
  fixed: {attention_bias: false}
  defaults: {hidden_activation: gelu_pytorch_tanh, pad_token_id: 0, eos_token_id: 1, bos_token_id: 2}
  preset: {rms_norm_eps: 1e-6}
  checks:
    - key: hidden_activation
      is: gelu
      notice: Gemma is trained with the tanh form of gelu. To match it, --set hidden_activation=gelu_pytorch_tanh.
  only:
    rms_norm_eps: [1e-6]  # The norms inside a layer take no other.
    use_bidirectional_attention: [false, null]
  keys:
    hidden_size: {kind: integer, multiple_of: num_attention_heads}
    hidden_act: {kind: unread, use: hidden_activation}
    hidden_activation: {kind: activation, hint: Gemma's own is --set hidden_activation=gelu_pytorch_tanh}
    query_pre_attn_scalar:
      kind: integer
      free: true
      hint: The published sizes have --set query_pre_attn_scalar=256, except Gemma 2 27B (144) and Gemma 3 27B (168)
    sliding_window: integer
    sliding_window_size: {kind: unread, use: sliding_window}
    layer_types: {kind: list or null, one_of: [sliding_attention, full_attention], length: num_hidden_layers}
    attn_logit_softcapping: number or null
    final_logit_softcapping: number or null
    use_bidirectional_attention: boolean or null
  trainer_keys:
    sliding_window_size: {use: sliding_window}
    mlp_activations: {use: hidden_activation, neutral: [[gelu, linear]]}
