# What --quantize fp8 does to a model. Loaders expect codes and scales in every linear layer that `ignore` does not name.
model_types: [gemma, gemma2, gemma3, gemma3_text, llama, mistral, mixtral, olmo3, qwen2, qwen3, qwen3_moe]

# Every tensor with two or more axes must fit one of these two, as a regular expression for its whole name.
quantized: '.*\.((q|k|v|o|gate|up|down)_proj|experts\.[0-9]+\.w[123])\.weight'
kept: '(.*\.)?(embed_tokens|lm_head|gate)\.weight'

# The parts for images stay floats as a whole, and are added to `ignore`.
towers:
  gemma3: ['.*vision_tower\..*', '.*multi_modal_projector\..*']

# Loaders give NaN or wrong values, and no error, if a key of this is left out.
quantization_config:
  quant_method: compressed-tensors
  format: float-quantized
  quantization_status: compressed
  ignore: [lm_head, 're:.*\.gate$']
  config_groups:
    group_0:
      targets: [Linear]
      weights: {num_bits: 8, type: float, symmetric: true, strategy: channel, dynamic: false}
      input_activations: {num_bits: 8, type: float, symmetric: true, strategy: token, dynamic: true}
