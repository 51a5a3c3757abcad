# What a decoder's Hugging Face folder may hold besides the tensors that its family writes. The mapping
# hugging-face:MODEL_TYPE is this, with a rule for each of those tensors and with the family's sizes, ties and layouts.
version: 1
as_stored: true
floats_only: true
detect: false
# A group counts for the families that have it, or that fix the config key of its name.
optional:
  head:
    # Many tied models store the head all the same.
    present: {tie_word_embeddings: {one_of: [false, true]}}
    absent: {tie_word_embeddings: true}
  attention_bias:
    present: {attention_bias: true}
    absent: {attention_bias: false}
  mlp_bias:
    present: {mlp_bias: true}
    absent: {mlp_bias: false}
rules:
  - {from: lm_head.weight, to: lm_head.weight, axes: v d -> v d, tp: v, optional: head}
  - {from: &q "model.layers.{layer}.self_attn.q_proj.bias", to: *q, axes: (h hd) -> (h hd), tp: h, optional: attention_bias}
  - {from: &k "model.layers.{layer}.self_attn.k_proj.bias", to: *k, axes: (g hd) -> (g hd), tp: g, optional: attention_bias}
  - {from: &v "model.layers.{layer}.self_attn.v_proj.bias", to: *v, axes: (g hd) -> (g hd), tp: g, optional: attention_bias}
  - {from: &o "model.layers.{layer}.self_attn.o_proj.bias", to: *o, axes: d -> d, optional: attention_bias}
  - {from: &gate "model.layers.{layer}.mlp.gate_proj.bias", to: *gate, axes: f -> f, tp: f, optional: mlp_bias}
  - {from: &up "model.layers.{layer}.mlp.up_proj.bias", to: *up, axes: f -> f, tp: f, optional: mlp_bias}
  - {from: &down "model.layers.{layer}.mlp.down_proj.bias", to: *down, axes: d -> d, optional: mlp_bias}
# Buffers that older versions of transformers saved, and that all versions compute.
ignore: ["*.rotary_emb.inv_freq", "*.rotary_emb.cos_cached", "*.rotary_emb.sin_cached"]
config:
  published: true
  defaults: {tie_word_embeddings: false}
