# What Keras calls the variables of its layers. A .keras or .weights.h5 file only numbers them.
#
# `variables` lists a class's variables in the order in which they are saved. Each has a `name`, and may have:
#   if, unless   settings of the layer: the variable exists if one of the first is on, and none of the second
#   ranks        how many dimensions it can have; a layer that disagrees is not of this class
#   trained      false if no optimizer changes it
# `quantized` is a setting that is on if the layer's first variable holds integers. `lora_rank` changes nothing here,
# since Keras adds the adapters to the kernel as it saves. `cell` is the class of a recurrent layer's cell.
layers:
  - classes: [Dense]
    variables:
      - {name: kernel, ranks: [2]}
      - &bias {name: bias, if: [use_bias], ranks: [1]}
      - &kernel_scale {name: kernel_scale, if: [quantized], trained: false}
  - classes: [EinsumDense]
    variables: [{name: kernel}, {name: bias, if: [bias_axes]}, *kernel_scale]
  - classes: [Embedding]
    variables:
      - &embeddings {name: embeddings, ranks: [2]}
      - &embeddings_scale {name: embeddings_scale, if: [quantized], trained: false}
  - classes: [ReversibleEmbedding]
    variables:
      - *embeddings
      - *embeddings_scale
      - {name: reverse_embeddings, unless: [tie_weights], ranks: [2]}
      - {name: reverse_embeddings_scale, if: [quantized], unless: [tie_weights], trained: false}

  - classes: [Conv1D, Conv1DTranspose]
    variables: [{name: kernel, ranks: [3]}, *bias]
  - classes: [Conv2D, Conv2DTranspose]
    variables: [{name: kernel, ranks: [4]}, *bias]
  - classes: [Conv3D, Conv3DTranspose]
    variables: [{name: kernel, ranks: [5]}, *bias]
  # Keras 3 says `kernel` here. Keras 2's name is kept, since it tells a mapping that the axes differ.
  - classes: [DepthwiseConv1D, DepthwiseConv2D]
    variables: [&depthwise {name: depthwise_kernel, ranks: [3, 4]}, *bias]
  - classes: [SeparableConv1D, SeparableConv2D]
    variables: [*depthwise, {name: pointwise_kernel, ranks: [3, 4]}, *bias]

  - classes: [BatchNormalization, SyncBatchNormalization]
    variables:
      - &gamma {name: gamma, if: [scale]}
      - &beta {name: beta, if: [center]}
      - {name: moving_mean, trained: false}
      - {name: moving_variance, trained: false}
      - {name: moving_stddev, if: [renorm], trained: false}
      - {name: renorm_mean, if: [renorm], trained: false}
      - {name: renorm_stddev, if: [renorm], trained: false}
  - classes: [LayerNormalization]
    variables:
      - {name: gamma, if: [scale, rms_scaling]}
      - {name: beta, if: [center], unless: [rms_scaling]}
  - classes: [GroupNormalization]
    variables: [*gamma, *beta]
  - classes: [RMSNormalization]
    variables: [{name: scale}]
  - classes: [Normalization]
    variables: [{name: mean, trained: false}, {name: variance, trained: false}, {name: count, ranks: [0], trained: false}]
  - classes: [SpectralNormalization]
    variables: [{name: vector_u, ranks: [2], trained: false}]

  - classes: [SimpleRNNCell, LSTMCell]
    variables: [&input {name: kernel, ranks: [2]}, &recurrent {name: recurrent_kernel, ranks: [2]}, *bias]
  - classes: [GRUCell]
    variables: [*input, *recurrent, {name: bias, if: [use_bias], ranks: [1, 2]}]
  - classes: [ConvLSTMCell]
    variables: [{name: kernel, ranks: [3, 4, 5]}, {name: recurrent_kernel, ranks: [3, 4, 5]}, *bias]
  - {classes: [SimpleRNN], cell: SimpleRNNCell}
  - {classes: [LSTM], cell: LSTMCell}
  - {classes: [GRU], cell: GRUCell}
  - {classes: [ConvLSTM1D, ConvLSTM2D, ConvLSTM3D], cell: ConvLSTMCell}

  - classes: [PReLU]
    variables: [{name: alpha}]
  - classes: [Attention]
    variables: [{name: scale, if: [use_scale], ranks: [0]}]
  - classes: [AdditiveAttention]
    variables: [{name: scale, if: [use_scale], ranks: [1]}]

  # These only hold other layers.
  - classes: [Functional, Sequential, Bidirectional, TimeDistributed, RNN, StackedRNNCells]
  - classes: [MultiHeadAttention, GroupedQueryAttention]

# The attributes in which Keras's own layers keep other layers, in the order in which they make them. A leading
# underscore does not count. The first of `settings` that the outer layer's config has describes the inner one.
attributes:
  query_dense: {name: query, class: EinsumDense}
  key_dense: {name: key, class: EinsumDense}
  gate_dense: {name: gate, class: EinsumDense}
  value_dense: {name: value, class: EinsumDense}
  output_dense: {name: attention_output, class: EinsumDense}
  forward_layer: {settings: [layer]}
  backward_layer: {settings: [backward_layer, layer]}
  layer: {settings: [layer]}
  cell: {settings: [cell]}

# The lists in which a model keeps its layers. They are no part of a layer's path.
layer_lists: [layers, _layers, _layer_checkpoint_dependencies, _operations, operations]

# Keys below which all is training state.
state: [optimizer, metrics, _metrics, compiled_metrics, compiled_loss, seed_generator, _seed_generators]

# An optimizer under another key is known by its name, and by the step counter that is its first variable.
optimizers: [adadelta, adafactor, adagrad, adam, adamax, adamw, ftrl, lamb, lion, loss_scale_optimizer, muon, nadam,
             rmsprop, sgd]
