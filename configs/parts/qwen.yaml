# What the configs of Qwen2 and Qwen3 have in common, whichever library trained them.
version: 1
config:
  defaults: {bos_token_id: 151643}
  preset: {rms_norm_eps: 1e-6}
  # MaxText and Tunix attend to the whole context in every layer.
  only:
    use_sliding_window: [false]
    layer_types: {repeats: [full_attention]}
  keys:
    use_sliding_window: boolean
    sliding_window: {kind: integer or null, needs: use_sliding_window}
    max_window_layers: {kind: count, needs: use_sliding_window}
    layer_types: {kind: list or null, one_of: [sliding_attention, full_attention], length: num_hidden_layers}
