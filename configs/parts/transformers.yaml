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
    bos_token_id: {kind: token or null, lenient: true}
    eos_token_id: {kind: tokens or null, lenient: true}
    pad_token_id: token or null
    use_cache: boolean
    is_encoder_decoder: {kind: boolean, one_of: [false], rewrite: &null_is_false {from: null, to: false}}
    is_decoder: {kind: boolean, rewrite: *null_is_false}
    add_cross_attention: {kind: boolean, one_of: [false], unless_written: "*crossattention*", rewrite: *null_is_false}
    return_dict: {kind: boolean or null, one_of: [true]}
    output_attentions: {kind: boolean, rewrite: *null_is_false}
    output_hidden_states: boolean or null
    chunk_size_feed_forward: {kind: count, rewrite: {from: null, to: 0}}
    num_labels: {kind: count, at_most: 1000000}
    id2label: {kind: labels or null, length: num_labels}
    label2id: label_ids or null
    problem_type:
      kind: text or null
      one_of: [regression, single_label_classification, multi_label_classification]
    tokenizer_class: text or null
    task_specific_params: object or null
    # Defaults for generation, which older configs hold.
    max_length: {kind: count or null, lenient: true}
    min_length: {kind: count or null, lenient: true}
    do_sample: boolean or null
    temperature: {kind: amount or null, lenient: true}
    top_k: {kind: count or null, lenient: true}
    top_p: {kind: amount or null, lenient: true}
    num_beams: {kind: integer or null, lenient: true}
    repetition_penalty: {kind: number or null, lenient: true}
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
