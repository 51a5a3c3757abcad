# DeepMind's gemma library: flat, nested or stacked. Its conventions are those of transformers, so nothing is scaled.
version: 1
extends: [parts/plain-weights, parts/decoder]
prefixes: [rlx_networks/policy_network/transformer/, rlx_networks/policy_network/, transformer/]
words:
  kv: [k, v]
  qkv: [q, k, v]
  gate_up: [gate, up]
trim: [v]
stacks:
  layer:
    places:
      - from: layer_{layer}.
      - {from: "stacked_layers.attention_type_{slot}.", axis: 0, cycle: auto}
rules:
  - {from: embedder.input_embedding, to: model.embed_tokens.weight, axes: v d -> v d, tp: v}
  - {from: final_norm.scale, to: model.norm.weight, axes: d -> d}
  - {in: layer, from: pre_attention_norm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_attention_norm.scale, to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: pre_ffw_norm.scale, to: pre_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_ffw_norm.scale, to: post_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: attn.q_einsum.w, to: self_attn.q_proj.weight, axes: h d hd -> (h hd) d, tp: h}
  - {in: layer, from: attn.kv_einsum.w, to: "self_attn.{kv}_proj.weight", axes: kv g d hd -> (g hd) d, tp: g}
  - in: layer
    from: attn.qkv_einsum.w
    to: self_attn.{qkv}_proj.weight
    axes: qkv h d hd -> (h hd) d
    implies: {g: h}
    tp: h
  - {in: layer, from: attn.attn_vec_einsum.w, to: self_attn.o_proj.weight, axes: h hd d -> d (h hd), tp: h}
  # Gemma 2 2B has the second orientation. The shape decides.
  - {in: layer, from: "mlp.gating_einsum[.w]", to: "mlp.{gate_up}_proj.weight", axes: gate_up f d -> f d, tp: f}
  - {in: layer, from: "mlp.gating_einsum[.w]", to: "mlp.{gate_up}_proj.weight", axes: gate_up d f -> f d, tp: f}
  - {in: layer, from: "mlp.linear[.w]", to: mlp.down_proj.weight, axes: f d -> d f, tp: f}
config:
  only:
    # The library has the tanh form of gelu built in. Some published configs call it gelu.
    hidden_activation: [gelu_pytorch_tanh, gelu_new, gelu_fast, gelu]
  trainer_keys:
    attn_logits_soft_cap: {use: attn_logit_softcapping}
    final_logit_softcap: {use: final_logit_softcapping}
    global_base_frequency: {use: rope_theta}
    local_base_frequency: {use: rope_local_base_freq, neutral: [10000]}
    global_scale_factor: {use: rope_scaling, neutral: [1]}
    local_scale_factor: {neutral: [1]}
    attention_types: {use: layer_types}
    query_pre_attn_norm: {use: query_pre_attn_scalar}
