# What --format gguf calls each tensor and setting, and which configs llama.cpp runs as transformers does.
# A family is the sum of the parts that it names. A later part overrules an earlier one, key by key.
#
#   defaults     What transformers' class takes for an absent key.
#   aliases      Other names that the class takes for a key.
#   only         The values that llama.cpp runs rightly. Any other is refused.
#   metadata     From a key of the file, after `ARCHITECTURE.`, to the config's key and its kind.
#   tensors      From a name in the file to:
#     from         its names in transformers, of which one must be there. With {expert}, the experts are stacked.
#     fused        the tensor that may hold all the experts instead, and which `half` of each one's rows is meant.
#     shape        config keys; a list among them is a product.
#     when         the config key that says whether the model has it.
#     unless       the config key that ties it to another, so that the model need not store it.
#     rotary       whether RoPE turns its rows. See `interleaves`.
#     router       whether it stays float32, as every tensor with one axis does.

families:
  llama: [decoder, mlp, llama, llama_biases]
  mistral: [decoder, mlp, llama, mistral]
  mixtral: [decoder, llama, experts, mixtral]
  qwen2: [decoder, mlp, qwen, qwen2]
  qwen3: [decoder, mlp, qwen, qk_norms, qwen3]
  qwen3_moe: [decoder, qwen, qk_norms, experts, qwen3_moe]
  gemma2: [decoder, mlp, gemma, gemma2]
  gemma3_text: [decoder, mlp, gemma, qk_norms, gemma3]

# Models that also take images. Their text model is written alone.
multimodal:
  gemma3:
    text_model: gemma3_text
    # From the start of a tensor's name to that in the text model. transformers saves either form.
    prefixes: {language_model.: "", model.language_model.: model., lm_head.: lm_head.}
    left_out: [vision_tower.*, multi_modal_projector.*, model.vision_tower.*, model.multi_modal_projector.*]
    only: {final_logit_softcapping: [null]}  # This class does not apply it, and llama.cpp would.

# Buffers that older versions of transformers saved, and that llama.cpp computes.
computed: ["*.rotary_emb.inv_freq", "*.rotary_emb.cos_cached", "*.rotary_emb.sin_cached"]

parts:
  decoder:
    rope_types: [default, linear, yarn]
    defaults:
      hidden_size: 4096
      num_hidden_layers: 32
      num_attention_heads: 32
      hidden_act: silu
      rms_norm_eps: 1.0e-6
      rope_theta: 10000.0
      rope_scaling.truncate: true
      tie_word_embeddings: false
    only:
      hidden_act: [silu, swish]
      partial_rotary_factor: [1, null]
      is_causal: [true, null]
      rope_scaling.beta_fast: [32, null]
      rope_scaling.beta_slow: [1, null]
      rope_scaling.truncate: [true]  # transformers takes null for false.
      rope_scaling.mscale: [null]
      rope_scaling.mscale_all_dim: [null]
    at_most: {num_hidden_layers: 512}
    metadata:
      vocab_size: {from: vocab_size, kind: integer}
      block_count: {from: num_hidden_layers, kind: integer}
      context_length: {from: max_position_embeddings, kind: integer}
      embedding_length: {from: hidden_size, kind: integer}
      feed_forward_length: {from: intermediate_size, kind: integer}
      attention.head_count: {from: num_attention_heads, kind: integer}
      attention.head_count_kv: {from: num_key_value_heads, kind: integer}
      attention.key_length: {from: head_dim, kind: integer}
      attention.value_length: {from: head_dim, kind: integer}
      attention.layer_norm_rms_epsilon: {from: rms_norm_eps, kind: number}
      rope.dimension_count: {from: head_dim, kind: integer}
      rope.freq_base: {from: rope_theta, kind: number}
      rope.scaling.type: {from: rope_scaling.rope_type, kind: text, rope_types: [linear, yarn]}
      rope.scaling.factor: {from: rope_scaling.factor, kind: number, rope_types: [linear, yarn]}
      rope.scaling.original_context_length:
        {from: rope_scaling.original_max_position_embeddings, kind: integer, rope_types: [yarn]}
    tensors:
      token_embd.weight: {from: [model.embed_tokens.weight], shape: [vocab_size, hidden_size]}
      output_norm.weight: {from: [model.norm.weight], shape: [hidden_size]}
      output.weight: {from: [lm_head.weight], shape: [vocab_size, hidden_size], unless: tie_word_embeddings}
      blk.{layer}.attn_norm.weight: {from: ["model.layers.{layer}.input_layernorm.weight"], shape: [hidden_size]}
      blk.{layer}.ffn_norm.weight: {from: ["model.layers.{layer}.post_attention_layernorm.weight"], shape: [hidden_size]}
      blk.{layer}.attn_q.weight:
        from: ["model.layers.{layer}.self_attn.q_proj.weight"]
        shape: [&queries [num_attention_heads, head_dim], hidden_size]
        rotary: true
      blk.{layer}.attn_k.weight:
        from: ["model.layers.{layer}.self_attn.k_proj.weight"]
        shape: [&keys [num_key_value_heads, head_dim], hidden_size]
        rotary: true
      blk.{layer}.attn_v.weight: {from: ["model.layers.{layer}.self_attn.v_proj.weight"], shape: [*keys, hidden_size]}
      blk.{layer}.attn_output.weight:
        {from: ["model.layers.{layer}.self_attn.o_proj.weight"], shape: [hidden_size, *queries]}

  mlp:
    tensors:
      blk.{layer}.ffn_gate.weight:
        {from: ["model.layers.{layer}.mlp.gate_proj.weight"], shape: [intermediate_size, hidden_size]}
      blk.{layer}.ffn_up.weight:
        {from: ["model.layers.{layer}.mlp.up_proj.weight"], shape: [intermediate_size, hidden_size]}
      blk.{layer}.ffn_down.weight:
        {from: ["model.layers.{layer}.mlp.down_proj.weight"], shape: [hidden_size, intermediate_size]}

  qk_norms:
    tensors:
      blk.{layer}.attn_q_norm.weight: {from: ["model.layers.{layer}.self_attn.q_norm.weight"], shape: [head_dim]}
      blk.{layer}.attn_k_norm.weight: {from: ["model.layers.{layer}.self_attn.k_norm.weight"], shape: [head_dim]}

  # A family with experts says in `sizes` which of its keys is an expert's width.
  experts:
    aliases: {num_local_experts: num_experts}
    at_most: {num_experts: 512, num_experts_per_tok: num_experts}
    metadata:
      expert_count: {from: num_experts, kind: integer}
      expert_used_count: {from: num_experts_per_tok, kind: integer}
    tensors:
      blk.{layer}.ffn_gate_inp.weight:
        from: ["model.layers.{layer}.mlp.gate.weight", "model.layers.{layer}.block_sparse_moe.gate.weight"]
        shape: [num_experts, hidden_size]
        router: true
      blk.{layer}.ffn_gate_exps.weight:
        from:
          - model.layers.{layer}.mlp.experts.{expert}.gate_proj.weight
          - model.layers.{layer}.block_sparse_moe.experts.{expert}.w1.weight
        fused: model.layers.{layer}.mlp.experts.gate_up_proj
        half: 0
        shape: [num_experts, expert_width, hidden_size]
      blk.{layer}.ffn_up_exps.weight:
        from:
          - model.layers.{layer}.mlp.experts.{expert}.up_proj.weight
          - model.layers.{layer}.block_sparse_moe.experts.{expert}.w3.weight
        fused: model.layers.{layer}.mlp.experts.gate_up_proj
        half: 1
        shape: [num_experts, expert_width, hidden_size]
      blk.{layer}.ffn_down_exps.weight:
        from:
          - model.layers.{layer}.mlp.experts.{expert}.down_proj.weight
          - model.layers.{layer}.block_sparse_moe.experts.{expert}.w2.weight
        fused: model.layers.{layer}.mlp.experts.down_proj
        shape: [num_experts, hidden_size, expert_width]

  llama:
    architecture: llama
    # RoPE turns neighbouring rows here, where transformers pairs the two halves of a head.
    interleaves: true
    rope_types: [default, linear, yarn, llama3]
    # Llama 3.1's scaling has no key. It is this tensor, with a divisor for each frequency.
    rope_divisors: rope_freqs.weight
    defaults: {vocab_size: 32000, intermediate_size: 11008, max_position_embeddings: 2048}

  llama_biases:
    tensors:
      blk.{layer}.attn_q.bias:
        {from: ["model.layers.{layer}.self_attn.q_proj.bias"], shape: [*queries], when: attention_bias, rotary: true}
      blk.{layer}.attn_k.bias:
        {from: ["model.layers.{layer}.self_attn.k_proj.bias"], shape: [*keys], when: attention_bias, rotary: true}
      blk.{layer}.attn_v.bias: {from: ["model.layers.{layer}.self_attn.v_proj.bias"], shape: [*keys], when: attention_bias}
      blk.{layer}.attn_output.bias:
        {from: ["model.layers.{layer}.self_attn.o_proj.bias"], shape: [hidden_size], when: attention_bias}
      blk.{layer}.ffn_gate.bias: {from: ["model.layers.{layer}.mlp.gate_proj.bias"], shape: [intermediate_size], when: mlp_bias}
      blk.{layer}.ffn_up.bias: {from: ["model.layers.{layer}.mlp.up_proj.bias"], shape: [intermediate_size], when: mlp_bias}
      blk.{layer}.ffn_down.bias: {from: ["model.layers.{layer}.mlp.down_proj.bias"], shape: [hidden_size], when: mlp_bias}

  mistral:
    defaults: {intermediate_size: 14336, num_key_value_heads: 8, max_position_embeddings: 131072, sliding_window: 4096}

  mixtral:
    sizes: {expert_width: intermediate_size}
    defaults:
      intermediate_size: 14336
      num_key_value_heads: 8
      max_position_embeddings: 131072
      rms_norm_eps: 1.0e-5
      rope_theta: 1000000.0
      num_experts: 8
      num_experts_per_tok: 2

  qwen:
    # sliding_window counts only if this key is true.
    window_switch: use_sliding_window
    defaults:
      vocab_size: 151936
      intermediate_size: 22016
      num_key_value_heads: 32
      max_position_embeddings: 32768
      sliding_window: 4096

  qwen2:
    architecture: qwen2
    # Without layer_types, the layers from this number on have the window.
    first_sliding_layer: max_window_layers
    heads_fill_hidden_size: true
    defaults: {max_window_layers: 28}
    tensors:
      blk.{layer}.attn_q.bias: {from: ["model.layers.{layer}.self_attn.q_proj.bias"], shape: [*queries]}
      blk.{layer}.attn_k.bias: {from: ["model.layers.{layer}.self_attn.k_proj.bias"], shape: [*keys]}
      blk.{layer}.attn_v.bias: {from: ["model.layers.{layer}.self_attn.v_proj.bias"], shape: [*keys]}

  qwen3:
    architecture: qwen3
    first_sliding_layer: max_window_layers
    defaults: {head_dim: 128, max_window_layers: 28}
    only: {attention_bias: [false, null]}

  qwen3_moe:
    architecture: qwen3moe
    sizes: {expert_width: moe_intermediate_size}
    defaults:
      hidden_size: 2048
      intermediate_size: 6144
      moe_intermediate_size: 768
      num_hidden_layers: 24
      num_key_value_heads: 4
      num_experts: 128
      num_experts_per_tok: 8
      norm_topk_prob: false
      decoder_sparse_step: 1
    only:
      attention_bias: [false, null]
      norm_topk_prob: [true]
      decoder_sparse_step: [1]
      mlp_only_layers: [[], null]
    metadata:
      expert_feed_forward_length: {from: moe_intermediate_size, kind: integer}

  gemma:
    # transformers adds this to every norm's weight as it runs, and llama.cpp does not.
    norm_offset: 1.0
    defaults:
      hidden_size: 2304
      intermediate_size: 9216
      num_hidden_layers: 26
      num_attention_heads: 8
      num_key_value_heads: 4
      head_dim: 256
      hidden_activation: gelu_pytorch_tanh
      query_pre_attn_scalar: 256
      sliding_window: 4096
      tie_word_embeddings: true
    only:
      hidden_act: null  # The class does not read it.
      hidden_activation: [gelu_pytorch_tanh, gelu_new]
      attention_bias: [false, null]
      use_bidirectional_attention: [false, null]
    metadata:
      attention.sliding_window: {from: sliding_window, kind: integer}
      attention.sliding_window_pattern: {from: layer_types, kind: period}
    tensors:
      blk.{layer}.post_attention_norm.weight:
        {from: ["model.layers.{layer}.post_attention_layernorm.weight"], shape: [hidden_size]}
      blk.{layer}.ffn_norm.weight: {from: ["model.layers.{layer}.pre_feedforward_layernorm.weight"], shape: [hidden_size]}
      blk.{layer}.post_ffw_norm.weight:
        {from: ["model.layers.{layer}.post_feedforward_layernorm.weight"], shape: [hidden_size]}

  gemma2:
    architecture: gemma2
    # Without layer_types, every second layer attends to the whole context.
    period: 2
    # llama.cpp scales queries by head_dim. It knows the 27B model by its layers, and then takes hidden_size / heads.
    layers_scaled_by_width: 46
    defaults: {vocab_size: 256000, max_position_embeddings: 8192, attn_logit_softcapping: 50.0, final_logit_softcapping: 30.0}
    only: {tie_word_embeddings: [true]}
    metadata:
      attn_logit_softcapping: {from: attn_logit_softcapping, kind: number}
      final_logit_softcapping: {from: final_logit_softcapping, kind: number}

  gemma3:
    architecture: gemma3
    period: sliding_window_pattern
    layers_scaled_by_width: 62
    defaults:
      vocab_size: 262208
      max_position_embeddings: 131072
      rope_theta: 1000000.0
      rope_local_base_freq: 10000.0
      sliding_window_pattern: 6
    only: {attn_logit_softcapping: [null]}
    metadata:
      rope.freq_base_swa: {from: rope_local_base_freq, kind: number}
      final_logit_softcapping: {from: final_logit_softcapping, kind: number, optional: true}
