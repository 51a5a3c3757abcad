# The encoder blocks of vision_transformer and big_vision, under the names that SigLIP has in transformers.
# `text` changes them for another class. You add the `to` and the `places` of the stack `layer`.
version: 1
floats_only: true
sizes:
  layer: num_hidden_layers
  d: hidden_size
  f: intermediate_size
  h: num_attention_heads
  hd: null
text:
  # Before Flax Linen, a block's modules were numbered by one counter. MaxText calls the MLP MlpBlockViT.
  attention: MultiHeadDotProductAttention_[0][1]
  second_norm: LayerNorm_[1][2]
  mlp: MlpBlock[ViT]_[0][3]
  norm1: layer_norm1
  norm2: layer_norm2
  query: self_attn.q_proj
  key: self_attn.k_proj
  value: self_attn.v_proj
  out: self_attn.out_proj
  fc1: mlp.fc1
  fc2: mlp.fc2
rules:
  - {in: layer, from: LayerNorm_0.scale, to: "${norm1}.weight", axes: d -> d}
  - {in: layer, from: LayerNorm_0.bias, to: "${norm1}.bias", axes: d -> d}
  - {in: layer, from: "${attention}.query.kernel", to: "${query}.weight", axes: d h hd -> (h hd) d}
  - {in: layer, from: "${attention}.query.bias", to: "${query}.bias", axes: h hd -> (h hd), implies: {d: h * hd}}
  - {in: layer, from: "${attention}.key.kernel", to: "${key}.weight", axes: d h hd -> (h hd) d}
  - {in: layer, from: "${attention}.key.bias", to: "${key}.bias", axes: h hd -> (h hd)}
  - {in: layer, from: "${attention}.value.kernel", to: "${value}.weight", axes: d h hd -> (h hd) d}
  - {in: layer, from: "${attention}.value.bias", to: "${value}.bias", axes: h hd -> (h hd)}
  - {in: layer, from: "${attention}.out.kernel", to: "${out}.weight", axes: h hd d -> d (h hd)}
  - {in: layer, from: "${attention}.out.bias", to: "${out}.bias", axes: d -> d}
  - {in: layer, from: "${second_norm}.scale", to: "${norm2}.weight", axes: d -> d}
  - {in: layer, from: "${second_norm}.bias", to: "${norm2}.bias", axes: d -> d}
  - {in: layer, from: "${mlp}.Dense_0.kernel", to: "${fc1}.weight", axes: d f -> f d}
  - {in: layer, from: "${mlp}.Dense_0.bias", to: "${fc1}.bias", axes: f -> f}
  - {in: layer, from: "${mlp}.Dense_1.kernel", to: "${fc2}.weight", axes: f d -> d f}
  - {in: layer, from: "${mlp}.Dense_1.bias", to: "${fc2}.bias", axes: d -> d}
config:
  # Constants of the training code. transformers' ViT would take the exact gelu and 1e-12.
  defaults: {hidden_act: gelu_pytorch_tanh, layer_norm_eps: 1e-6}
  checks:
    - key: hidden_act
      is: gelu
      notice: The model was trained with the tanh form of gelu. To match it, --set hidden_act=gelu_pytorch_tanh.
  only:
    hidden_act: [gelu_pytorch_tanh, gelu_new, gelu_fast, gelu]
  keys:
    hidden_size: integer
    intermediate_size: integer
    num_hidden_layers: integer
    num_attention_heads: integer
    hidden_act: activation
    layer_norm_eps: number
