# The tokenizers that llama.cpp reproduces. It reads no pattern from a file: `model` and `pre` choose among its own.

# The steps of tokenizer.json's normalizer and pre_tokenizer. A step fits if it has these values, whatever else it has.
steps:
  - &bytes {type: ByteLevel, add_prefix_space: false, use_regex: false}
  - &bytes_after_gpt2_split {type: ByteLevel, add_prefix_space: false, use_regex: true}
  - &single_digits {type: Digits, individual_digits: true}
  - &llama3_split
    type: Split
    behavior: Isolated
    invert: false
    pattern:
      Regex: |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - &qwen2_split
    type: Split
    behavior: Isolated
    invert: false
    pattern:
      Regex: |-
        (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - &tekken_split
    type: Split
    behavior: Isolated
    invert: false
    pattern:
      Regex: |-
        [^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+
  - &mark_spaces {type: Replace, pattern: {String: " "}, content: ▁}
  - &mark_start {type: Prepend, prepend: ▁}
  # It finds nothing once the spaces are marks.
  - &split_at_spaces {type: Split, pattern: {String: " "}, invert: false}

# What the tokenizers library takes for a key that a step leaves out.
defaults:
  ByteLevel: {use_regex: true}
  Metaspace: {prepend_scheme: always, split: true}

kinds:
  - {model: gpt2, pre: llama-bpe, pre_tokenizer: [*llama3_split, *bytes], ignore_merges: true}
  - {model: gpt2, pre: smaug-bpe, pre_tokenizer: [*llama3_split, *bytes]}
  - {model: gpt2, pre: qwen2, pre_tokenizer: [*qwen2_split, *bytes]}
  - model: gpt2
    pre: qwen2
    normalizer: [{type: NFC}]
    pre_tokenizer: [*qwen2_split, *bytes]
    notice: llama.cpp skips the tokenizer's NFC normalizer, so text with decomposed accents gets other ids.
  - model: gpt2
    pre: tekken
    pre_tokenizer: [*tekken_split, *bytes]
    ignore_merges: true
    notice: llama.cpp only approximates Tekken's pattern beyond ASCII, so capitals and combining marks, as in Hindi, may get other ids.
  - {model: gpt2, pre: gpt-2, pre_tokenizer: [*bytes_after_gpt2_split]}
  - {model: gpt2, pre: smollm, pre_tokenizer: [*single_digits, *bytes_after_gpt2_split]}

  # Gemma.
  - {model: llama, normalizer: [*mark_spaces]}
  - {model: llama, normalizer: [*mark_spaces], pre_tokenizer: [*split_at_spaces]}
  # Llama 2 and Mistral, in their older and their newer forms.
  - {model: llama, normalizer: [*mark_start, *mark_spaces], add_space_prefix: true}
  - model: llama
    pre_tokenizer: [{type: Metaspace, replacement: ▁, prepend_scheme: never}]
  - model: llama
    pre_tokenizer: [{type: Metaspace, replacement: ▁, prepend_scheme: first}]
    add_space_prefix: true
    notice: Unlike the tokenizer's Metaspace, llama.cpp also puts a ▁ before a leading space and after a special token.
  - model: llama
    pre_tokenizer: [{type: Metaspace, replacement: ▁, prepend_scheme: always}]
    add_space_prefix: true
    notice: Unlike the tokenizer's Metaspace, llama.cpp also puts a ▁ before a leading space.

# llama.cpp stops at these by their text. Any other end needs one of the few keys for an id.
known_ends:
  ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>", "<eos>"]
