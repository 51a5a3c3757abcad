# Where training libraries keep LoRA factors. Each computes x·W + scale · (x·A)·B.
#
#   factor   a regular expression for a factor's whole name, with dots between its levels; `side` is a or b
#   weights  the names that its weight may have, in which {stem} stands for the group of that name
#   scale    1, or `alpha` for alpha / rank
#   advice   where a user finds an alpha that is not stored
#   inputs   `leading` if the weight's input axes always come first
libraries:
  - name: Keras
    factor: '(?P<stem>(.*\.)?)lora_kernel_(?P<side>[ab])'
    weights: ["{stem}kernel", "{stem}_kernel"]
    scale: alpha
    advice: &keras It is the layer's lora_alpha. If you never set that, give --lora-scale 1.
    inputs: leading
  - name: Keras
    factor: '(?P<stem>(.*\.)?)lora_embeddings_(?P<side>[ab])'
    weights: ["{stem}embeddings", "{stem}_embeddings"]
    scale: alpha
    advice: *keras
    inputs: leading
  - name: qwix
    factor: '(?P<stem>.+)_lora_(?P<side>[ab])'
    weights: ["{stem}"]
    scale: alpha
    advice: It is the `alpha` of the run's LoraProvider or lora_config, and `lora_alpha` in MaxText, which --train-config reads.
    may_quantize_base: true
    tunes_one_use: true
  # DeepMind's MLP names its adapters after their weights. Its flat checkpoints add `.w` to those.
  - name: gemma
    factor: '(?P<stem>(.*\.)?)_LoRAEinsum_(?P<leaf>[a-z]\w*)\.lora\.(?P<side>[ab])'
    weights: ["{stem}{leaf}", "{stem}{leaf}.w"]
    scale: 1
  - name: gemma
    factor: '(?P<stem>(.*?\.)?)(_?LoRA\w+_[0-9]+\.)?lora\.(?P<side>[ab])'
    weights: ["{stem}w", "{stem}kernel"]
    scale: 1
  # nnx.LoRALinear, and nnx.LoRA around another module.
  - name: Flax NNX
    factor: '(?P<stem>(.*?\.)?)(lora\.)?lora_(?P<side>[ab])'
    weights: ["{stem}kernel"]
    scale: 1
    inputs: leading
    # The level that nnx.LoRA adds above the weights of the module that it wraps.
    wrapper: base_module

# Where shapes allow several readings, these say which axis of a weight takes the input. The first that fits counts.
input_axes:
  '(q|kv|qkv)_einsum\.w': -2
  # MaxText's routed experts. A may have their axis too.
  'wi(_[01]|_\{\w+\})?|wo': -2
  'kernel|embeddings?|input_embedding|(q|k|v|o)_proj\.w|attn_vec_einsum\.w|lm_head\.w|mlp\.linear(\.w)?': leading

# Weights that are looked up rather than multiplied. PEFT has other names for their factors.
embeddings: '_?embeddings?|input_embedding'

# Keys at the top of a checkpoint that are no module of the model. Any other may be one, such as `encoder` or `0`.
subtrees:
  # Above the factors, also if they were saved alone.
  factors: 'lora(_(params|state|weights))?'
  # Above either half of a model that was split for training, if the other half lies beside it.
  halves: '(lora|adapters?|trainable|frozen|base|rest|model)(_(params|state|weights))?|params'

# By model_type, the tensors that make no adapter although they are linear layers.
unreachable:
  # transformers 5 has other names for these modules than its files have.
  vit: 'encoder\.layer\.'
  siglip_vision_model: '^vision_model\.'
  # torch's MultiheadAttention reads the weight of its out_proj, and never calls the module.
  siglip: 'head\.attention\.'

# Where the text model lies in a multimodal Hugging Face model: from the start of its own names to the start of those.
text_model:
  saved:
    - {model.: language_model.model., lm_head.: language_model.lm_head.}
    - {model.: model.language_model.}
  loaded: {model.: model.language_model.}

# What a trainer records in an Orbax step's custom metadata, as the keys that lead to it.
recorded:
  alpha: [lora, lora_alpha]
  quantization: [lora, lora_weight_qtype]

# Names that show factors of some other kind, which no merge may leave behind.
unknown: '(?i)(.*[._])?_?lora([._0-9].*|[ab]|[ab]\..*|einsum.*|dense.*)?'
