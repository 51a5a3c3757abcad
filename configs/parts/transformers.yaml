# The config keys that every transformers class has. A family adds those of its class, and names its model_type under
# `keys_for` and its classes under `architectures`.
version: 1
config:
  keys:
    model_type: text
    architectures: list
    transformers_version: text or null
    dtype: text or null
    torch_dtype: text or null
    vocab_size: integer
    tie_word_embeddings: boolean
    bos_token_id: token or null
    eos_token_id: tokens or null
    pad_token_id: token or null
    use_cache: boolean
    is_encoder_decoder: {kind: boolean, one_of: [false]}
    is_decoder: boolean
    add_cross_attention: {kind: boolean, one_of: [false], unless_written: "*crossattention*"}
    return_dict: {kind: boolean or null, one_of: [true]}
    output_attentions: boolean
    output_hidden_states: boolean or null
    chunk_size_feed_forward: count
    num_labels: {kind: integer, at_most: 1000000}
    id2label: {kind: labels or null, length: num_labels}
    label2id: label_ids or null
    problem_type:
      kind: text or null
      one_of: [regression, single_label_classification, multi_label_classification]
    tokenizer_class: text or null
    task_specific_params: object or null
    # Defaults for generation, which older configs hold.
    max_length: count or null
    min_length: count or null
    do_sample: boolean or null
    temperature: amount or null
    top_k: count or null
    top_p: fraction or null
    num_beams: integer or null
    repetition_penalty: number or null
    # Published configs carry these, but the classes no longer read them.
    _attn_implementation_autoset: unread
    finetuning_task: unread
    gradient_checkpointing: unread
    output_past: unread
    prefix: unread
    pruned_heads: unread
    sep_token_id: unread
    tie_encoder_decoder: unread
    torchscript: unread
    use_bfloat16: unread
