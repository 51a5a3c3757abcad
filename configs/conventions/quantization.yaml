# How each library stores a quantized weight. The first scheme that fits an array takes it.
#
#   codes      a regular expression for the end of the codes' name, without a final `.value`
#   weight     what replaces that end in the name of the float weight
#   scale      the same for the scale, and `zero_point` for the zero point, which need not be there
#   dtypes     what the codes may be
#   formula    multiply: (codes - zero point) * scale; divide: codes / scale
#   layout     how the scale lies against the codes:
#                tiles    it has every axis, and each scale covers a run of consecutive codes along each
#                rows     it has the first axis only
#                outputs  it has the axes of the layer's output, in the output's order
#   may_pad    true if the library can also leave the last tile shorter, which the codes must then rule out
#   plain_name true if float weights have this name too, so that only the dtype shows codes
#   checks     what the name leaves open, and the values must show; see converters/derive/quantized/checks.py
schemes:
  - library: qwix
    codes: '(\.array|)\.qvalue'
    weight: ''
    scale: '\1.scale'
    zero_point: '\1.zero_point'
    # Not uint4, which holds the indices of nf4's levels.
    dtypes: [int8, int4, int2, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float8_e4m3b11fnuz, float4_e2m1fn]
    formula: multiply
    layout: tiles
    may_pad: true

  - &gemma
    library: gemma
    codes: '(_IntEinsum_[0-9]+)\.kernel'
    weight: w
    scale: '\1.scale'
    dtypes: [int8, int4]
    formula: divide
    layout: tiles
  - {<<: *gemma, codes: '(_IntEinsum_(\w+))\.kernel', weight: '\2'}

  - &keras
    library: Keras
    codes: '\b_?(kernel|reverse_embeddings)'
    weight: '\g<0>'
    scale: '\1_scale'
    dtypes: [int8]
    formula: divide
    layout: outputs
    plain_name: true
    checks: [not_packed]
  - {<<: *keras, codes: '\b_?(embeddings)', layout: rows}

  # IntDense, and `quantize(in_place_keys=True)`.
  - &in_place
    <<: *gemma
    codes: '(?<=_einsum\.)kernel'
    scale: scale
    plain_name: true
    checks: [scale_divides]
  - {<<: *in_place, codes: '\bkernel', weight: kernel}

  # With no dtypes, this only refuses: nothing shows whether such a scale multiplies or divides.
  - {<<: *keras, library: an unknown library, codes: '\b(w|weights?|(input_)?embedding|\w+_kernel)', dtypes: []}

# What stops an export. `names` is searched for in an array's names. With `codes`, the array must also have two or
# more axes, and integers of one byte or less.
unsupported:
  - what: quantization by AQT. If the float weights are there too, give --ignore '*[aA]qt*'
    names: '(^|\.)(aqt|Aqt(DotGeneral|Einsum|ConvGeneralDilated)\w*)\.'
  - what: Keras's int4, GPTQ or AWQ quantization, which packs its codes
    names: '\b(quantized_kernel|(kernel|embeddings|reverse_embeddings)_zero|awq_scales|g_idx)$'
  - what: quantization by a PyTorch library, such as GPTQ, AWQ or block-wise float8
    names: '\b(qweight|qzeros|weight_packed|weight_scale_inv)$'
  - what: quantization by Praxis
    names: '_quantized_(scale|zp)$'

# The same, for what is left once the schemes have taken their arrays.
strays:
  - what: the codes of a Keras layer that is a custom one, or has int4, GPTQ or AWQ quantization
    names: '\bvars\.[0-9]+$'
    codes: true
  - what: a part of a quantized weight whose codes are missing
    names: '(\.array|_IntEinsum_\w+)\.(scale|zero_point)$'

# A leaf that shows, beside a weight of a scheme, that its formula is another.
other_formula: 'zero|\bzp$|_zp$'

# Arrays with which qwix rounds activations. They are left out.
activations: '(^|\.)quant_stats\.|\b(dot_general|einsum|conv_general_dilated|dot|ragged_dot)[0-9]+_[lr]hs(_scale(\.array)?|_zero_point|\.count|\.sum_of_\w+)$'

# A mapping's rule with a wildcard is meant for the stored arrays of a quantized weight if its `from` has one of these.
telling_words: 'qvalue|zero_point|array\.scale|_IntEinsum|_scale|_zero|quantized|[aA]qt'
