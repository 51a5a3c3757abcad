# Gemma's embedding, norms and attention as DeepMind's gemma library stores them, and Tunix after it.
# Their conventions are those of transformers, so nothing is scaled.
version: 1
words:
  kv: [k, v]
  qkv: [q, k, v]
trim: [v]
text: {post_attention_norm: post_attention_norm}
rules:
  - {from: embedder.input_embedding, to: model.embed_tokens.weight, axes: v d -> v d, tp: v}
  - {from: final_norm.scale, to: model.norm.weight, axes: d -> d}
  - {in: layer, from: pre_attention_norm.scale, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: "${post_attention_norm}.scale", to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: pre_ffw_norm.scale, to: pre_feedforward_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_ffw_norm.scale, to: post_feedforward_layernorm.weight, axes: d -> d}
  # Both libraries fuse all three whenever there are as many KV heads as heads, so hf2orbax must try this rule first.
  - in: layer
    from: attn.qkv_einsum.w
    to: self_attn.{qkv}_proj.weight
    axes: qkv h d hd -> (h hd) d
    implies: {g: h}
    tp: h
  - {in: layer, from: attn.q_einsum.w, to: self_attn.q_proj.weight, axes: h d hd -> (h hd) d, tp: h}
  - {in: layer, from: attn.kv_einsum.w, to: "self_attn.{kv}_proj.weight", axes: kv g d hd -> (g hd) d, tp: g}
  - {in: layer, from: attn.attn_vec_einsum.w, to: self_attn.o_proj.weight, axes: h hd d -> d (h hd), tp: h}
config:
  only:
    # Both libraries have the tanh form of gelu built in. Some published configs call it gelu.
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
