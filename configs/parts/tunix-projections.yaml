# What Tunix's Llama and Qwen share. Their conventions are those of transformers, so nothing is scaled or reordered.
version: 1
rules:
  - {from: embedder.input_embedding, to: model.embed_tokens.weight, axes: v d -> v d, tp: v}
  - {from: final_norm.w, to: model.norm.weight, axes: d -> d}
  - {from: lm_head.w, to: lm_head.weight, axes: d v -> v d, tp: v, optional: head}
  - {in: layer, from: input_layernorm.w, to: input_layernorm.weight, axes: d -> d}
  - {in: layer, from: post_attention_layernorm.w, to: post_attention_layernorm.weight, axes: d -> d}
  - {in: layer, from: attn.q_proj.w, to: self_attn.q_proj.weight, axes: d h hd -> (h hd) d, tp: h}
  - {in: layer, from: attn.k_proj.w, to: self_attn.k_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, from: attn.v_proj.w, to: self_attn.v_proj.weight, axes: d g hd -> (g hd) d, tp: g}
  - {in: layer, from: attn.o_proj.w, to: self_attn.o_proj.weight, axes: h hd d -> d (h hd), tp: h}
config:
  defaults: {hidden_act: silu}
  only:
    hidden_act: [silu, swish]
  usual:
    rope_scaling: [null]  # Tunix has none, but the context may be extended after training.
  trainer_keys:
    norm_eps: {use: rms_norm_eps}
