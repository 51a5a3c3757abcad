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
    - key: layer_types.0
      is: full_attention
      notice: Gemma's first layer is trained with a sliding window, but layer_types says otherwise. Check it.
