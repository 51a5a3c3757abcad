# What every MaxText decoder has: the embedding and the last norm. It goes after parts/plain-weights and parts/decoder.
version: 1
trim: [v]
text: {suffix: ""}
stacks:
  layer:
    places:
      - {from: decoder.layers., axis: 1, reverse: true}
      - {from: decoder.layers., axis: 0}  # param_scan_axis=0
      - from: decoder.layers_{layer}.
rules:
  - {from: token_embedder.embedding, to: model.embed_tokens.weight, axes: v d -> v d, tp: v}
  - {from: decoder.decoder_norm.scale, to: model.norm.weight, axes: d -> d}
ignore:
  - "*.moe_lb_loss"
  - "*mtp_block.*"  # Multi-token prediction only aids training.
refuse:
  pipeline stages, which are not supported: ["*pipeline_module*", "*layers_outside_pipeline*"]
  learned positions, which this family has no place for: ["*position_embedder*"]
config:
  checks:
    - key: rope_scaling.rope_type
      is: yarn
      notice: >-
        The config has YaRN scaling. That is right if it only extends the context after training;
        for MaxText's own rope_type=yarn, export with --train-config. Check an export with `convert verify --logits`.
  usual:
    rope_scaling: [null]
  trainer_keys:
    normalization_layer_epsilon: {use: rms_norm_eps}
    logits_via_embedding: {use: tie_word_embeddings}
    mlp_activations: {use: hidden_act, neutral: [[silu, linear]]}
    mlp_activations_limit: {neutral: [-1]}
    attention_type: {neutral: [global]}
    attn_logits_soft_cap: {use: attn_logit_softcapping, neutral: [0, null]}
    final_logits_soft_cap: {use: final_logit_softcapping, neutral: [0, null]}
    rope_max_timescale: {use: rope_theta}
    rope_min_timescale: {neutral: [1]}
    local_rope_max_timescale: {use: rope_local_base_freq, neutral: [-1]}
    rope_linear_scaling_factor: {use: rope_scaling, neutral: [1]}
    rope_type:
      neutral: [default]
      hint: A Llama with rope_type=llama3.1 needs --mapping maxtext-llama3.1, and other types are not supported
    use_mrope: {neutral: [false]}
    use_untrainable_positional_embedding: {neutral: [false]}
    use_random_routing: {neutral: [false]}
    routed_score_func: {neutral: ["", softmax]}
reverse: {prefix: params.params., folder: 0/items}
