# What each rank of vLLM 0.35.0 holds, by the class that config.json names. Its sharded_state loader stops at any other
# name, and only warns about a tensor that is too small. tests/consumers/test_vllm.py holds this table to vLLM itself.

# What vLLM assumes where the config is silent.
defaults:
  head_dim: null
  num_key_value_heads: null
  tie_word_embeddings: false
  attention_bias: false
  bias: false
  qkv_bias: null
  mlp_bias: false
  qk_norm: true

# One rank's sizes. Each may use the config, `ranks`, and those above it.
sizes:
  d: hidden_size
  hd: head_dim if head_dim != null else hidden_size // num_attention_heads
  h: num_attention_heads // ranks
  g: h if num_key_value_heads == null else max(1, num_key_value_heads // ranks)
  v: (vocab_size + 63) // 64 * 64 // ranks
  f: intermediate_size // ranks

# Sets of tensors, each with its shape. {layer} stands for every layer.
groups:
  decoder:
    model.norm.weight: [d]
    model.layers.{layer}.post_attention_layernorm.weight: [d]
    model.layers.{layer}.self_attn.qkv_proj.weight: [(h + 2 * g) * hd, d]
    model.layers.{layer}.self_attn.o_proj.weight: [d, h * hd]
    model.layers.{layer}.self_attn.attn._q_scale: []
    model.layers.{layer}.self_attn.attn._k_scale: []
    model.layers.{layer}.self_attn.attn._v_scale: []
    model.layers.{layer}.self_attn.attn._prob_scale: []
  input_norm:
    model.layers.{layer}.input_layernorm.weight: [d]
  embedding:
    model.embed_tokens.weight: [v, d]
  head:
    lm_head.weight: [v, d]
  qkv_bias:
    model.layers.{layer}.self_attn.qkv_proj.bias: [(h + 2 * g) * hd]
  o_bias:
    model.layers.{layer}.self_attn.o_proj.bias: [d]
  qk_norms:
    model.layers.{layer}.self_attn.q_norm.weight: [hd]
    model.layers.{layer}.self_attn.k_norm.weight: [hd]
  mlp:
    model.layers.{layer}.mlp.gate_up_proj.weight: [2 * f, d]
    model.layers.{layer}.mlp.down_proj.weight: [d, f]
  mlp_bias:
    model.layers.{layer}.mlp.gate_up_proj.bias: [2 * f]
    model.layers.{layer}.mlp.down_proj.bias: [d]
  mlp_norms:
    model.layers.{layer}.pre_feedforward_layernorm.weight: [d]
    model.layers.{layer}.post_feedforward_layernorm.weight: [d]
  olmo_norms:
    model.layers.{layer}.self_attn.q_norm.weight: [num_attention_heads * hd]
    model.layers.{layer}.self_attn.k_norm.weight: [num_key_value_heads * hd]
    model.layers.{layer}.post_feedforward_layernorm.weight: [d]
  mixtral_experts:
    model.layers.{layer}.block_sparse_moe.gate.weight: [num_local_experts, d]
    model.layers.{layer}.block_sparse_moe.experts.routed_experts.w13_weight: [num_local_experts, 2 * f, d]
    model.layers.{layer}.block_sparse_moe.experts.routed_experts.w2_weight: [num_local_experts, d, f]
  qwen_experts:
    model.layers.{layer}.mlp.experts.gate.weight: [num_experts, d]
    model.layers.{layer}.mlp.experts.routed_experts.w13_weight: [num_experts, 2 * moe_intermediate_size // ranks, d]
    model.layers.{layer}.mlp.experts.routed_experts.w2_weight: [num_experts, d, moe_intermediate_size // ranks]

# Each class has a group always, or under a condition. Of two tied tensors it keeps the first name in the alphabet.
classes:
  LlamaForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    qkv_bias: attention_bias
    o_bias: attention_bias
    mlp_bias: mlp_bias
  MistralForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    qkv_bias: (attention_bias or bias) if qkv_bias == null else qkv_bias
    o_bias: attention_bias or bias
    mlp_bias: mlp_bias
  MixtralForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mixtral_experts: true
  Qwen2ForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    qkv_bias: true
  Qwen3ForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    qkv_bias: attention_bias
    qk_norms: qk_norm
  Qwen3MoeForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    qwen_experts: true
    qkv_bias: attention_bias
    qk_norms: true
  Gemma2ForCausalLM:
    decoder: true
    input_norm: true
    embedding: true
    mlp: true
    mlp_norms: true
    qkv_bias: attention_bias
    o_bias: attention_bias
  Gemma3ForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    mlp_norms: true
    qk_norms: true
    qkv_bias: attention_bias
    o_bias: attention_bias
  GemmaForCausalLM:
    decoder: true
    input_norm: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    qkv_bias: attention_bias
    o_bias: attention_bias
  Olmo3ForCausalLM:
    decoder: true
    embedding: not tie_word_embeddings
    head: true
    mlp: true
    olmo_norms: true
    qkv_bias: attention_bias
    o_bias: attention_bias

# What a class asks of the number of ranks, besides that it divides the sizes.
requires:
  Qwen3MoeForCausalLM: ranks <= num_experts

# Globs for classes that are not above. Their families have no such layout, though a user's mapping may spell one out.
uncompared: [Deepseek*, Gemma3ForConditionalGeneration, Gemma4*, GptOss*, Llama4*, Qwen3Next*, Qwen3_5*]
# Globs for the same decoders as above with another head or none, whose mappings inherit a layout that does not fit.
other_heads:
  [LlamaFor*, LlamaModel, MistralFor*, MistralModel, MixtralFor*, MixtralModel, Qwen2For*, Qwen2Model, Qwen3For*,
   Qwen3Model, Qwen3MoeFor*, Qwen3MoeModel, GemmaFor*, GemmaModel, Gemma2For*, Gemma2Model, Gemma3Text*, Olmo3For*,
   Olmo3Model]
