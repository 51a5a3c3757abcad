# What the generic mappings cannot get right from the checkpoint alone, and what shows it. Each kind gives one notice.
#
# An array's name is its layer, then a dot or a slash, then its leaf. A mark fits an array if all its keys do:
#   leaf     a regular expression for the whole leaf
#   layer    one to search the layer for; the notice names the layer up to the group `inner`, if there is one
#   ranks    the numbers of dimensions that the array may have
#   beside   another leaf that the layer has
#   is_alone whether the layer has no other array
#   mapping  the one generic mapping under which it is a mark
advice: Give your PyTorch module as --like FILE.py:NAME.
kinds:
  - cause: These layers keep the names and layouts of Haiku, Sonnet, Slim or Equinox, which are not PyTorch's
    marks:
      - {leaf: w|weights|depthwise_weights|pointwise_weights, ranks: [2, 3, 4, 5]}
      - {leaf: offset, beside: scale}
      - {leaf: embeddings, mapping: flax}
      # Equinox's dense layers and norms are PyTorch's already. Its convolutions and attention are not.
      - {leaf: weight, ranks: [3, 4, 5]}
      - {leaf: weight, layer: '(?P<inner>\.query_proj)$'}
      - {leaf: "[0-9]+|init", layer: '(?P<inner>\.\w+_index)(\.|$)'}

  - cause: These recurrent cells keep their own gates and biases, which PyTorch joins and orders otherwise
    marks:
      - {leaf: recurrent_kernel|weight_hh|w_h}
      - {leaf: kernel, layer: '(?P<inner>^|\.)(hf|hn|hh|dense_h)$'}
      - {leaf: kernel|weights, layer: '(LSTM|GRU|RNN|Simple|lstm|gru|rnn)_?[Cc]ell[_0-9]*(?P<inner>)'}
      - {leaf: w, layer: 'lstm[_0-9]*(?P<inner>[./]linear)$'}

  - cause: >-
      These seem to be transposed convolutions, and were converted as ordinary ones. PyTorch needs their channels
      swapped, and usually their kernels flipped
    marks:
      # Keras's come out right.
      - leaf: kernel
        layer: '(?i)(transpose|deconv|conv_?t(?![a-z])|(?<![a-z])t_?conv|up_?conv)[^.]*(\.[0-9]+)?$'
        ranks: [3, 4, 5]
        mapping: flax

  - cause: These layers have weight norm or spectral norm, so the stored kernel is not the one that they apply
    marks:
      - {leaf: scale|u|sigma, layer: '(?P<inner>/(kernel|embedding))$'}
      - {leaf: kernel, layer: '(?P<inner>^|\.)layer_instance$'}
      - {leaf: vector_u|u0|sn_u|u_var|weight_g|kernel_g}
      - {leaf: g, beside: v}
      - {leaf: g, beside: V}
      - {leaf: g|u, beside: kernel}
      - {leaf: u, beside: w}

  - cause: These layers have LoRA adapters that are not merged, so their weights are those from before fine-tuning
    marks:
      - {leaf: '(?i)(\w+_)?lora(_\w+|[ab])?', layer: '(?P<inner>(\.lora)?)$'}
      - {leaf: 'kernel|w|[abAB]', layer: '(lora|LoRA)(?<![a-z]....)([._0-9]|[abAB]?$)'}

  # Codes and their scales are floats by now, unless a rule names them.
  - cause: These layers have quantization scales that are not applied
    advice: If their kernels are floats, as after Keras's float8 training, they do not need them.
    marks:
      - {leaf: kernel_scale|embeddings_scale|qvalue}

  - cause: These statistics could not be matched with a layer
    marks:
      - {leaf: var, layer: '(^|\.)(batch_stats\w*|\w*_stats|model_state)\.'}

  - cause: These arrays are only numbered, as in Equinox's State, so nothing shows their layers
    names_arrays: true
    marks:
      - {leaf: "[0-9]+", layer: '^(\w*state|[0-9]+)(\.[0-9]+)*$'}

  - cause: These arrays end in `value`, which may be a box from partitioning
    names_arrays: true
    marks:
      - {leaf: value|raw_value, layer: .+, is_alone: true}

# A dense layer after a flatten shows by its shape: its inputs are a multiple of a convolution's channels.
flatten:
  cause: >-
    These dense layers seem to follow a flatten. Their inputs stay in channels-last order, and PyTorch flattens with
    the channels first
  dense:
    - {leaf: kernel|w|weights, ranks: [2]}
  convolutions:
    - {leaf: kernel|w|weights|pointwise_kernel, ranks: [4, 5]}
    - {leaf: kernel|w|weights|pointwise_kernel, ranks: [3], layer: '(?i)conv'}
  cells:
    - {leaf: recurrent_kernel}
