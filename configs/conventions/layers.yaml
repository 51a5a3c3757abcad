# How training libraries name and arrange the arrays of a layer. --like reads this to pair them with a PyTorch module's.

# What an array is to its layer, by the end of its name. Flax, Keras, Haiku, Sonnet, Slim, Equinox and PyTorch.
roles:
  kernel: [kernel, w, weights, weight]
  table: [embedding, embeddings, embedding_matrix]
  scale: [scale, gamma, g]
  bias: [bias, b, biases, beta, offset]
  mean: [mean, moving_mean, running_mean, mean_ema.average, moving_mean.average]
  var: [var, variance, moving_variance, running_var, var_ema.average, moving_variance.average]
# Kernels with these names are [..., in, out]. Those with other names may also be [out, in, ...], as in Equinox.
inputs_first: [kernel, w, weights, depthwise_kernel, depthwise_weights, pointwise_kernel, pointwise_weights]
outputs_first: [weight]
# A separable convolution is two of PyTorch's. The bias goes with the last one that is there.
sublayers:
  depthwise: [depthwise_kernel, depthwise_weights]
  pointwise: [pointwise_kernel, pointwise_weights]
# Haiku and Sonnet keep these to update their moving averages. Inference does not read them.
bookkeeping:
  - mean_ema.hidden
  - mean_ema.counter
  - var_ema.hidden
  - var_ema.counter
  - moving_mean.hidden
  - moving_mean.counter
  - moving_variance.hidden
  - moving_variance.counter
  - num_batches_tracked
# The same goes for a single integer with one of these names.
counters: [count, counter]

# The likeliest form of a transposed convolution, by the generic mapping of the checkpoint's format.
transposed_convolutions:
  flax: {order: in out, flipped: true}
  tensorflow: {order: out in, flipped: false}

# PyTorch's order of the gates.
gates: {lstm: i f g o, gru: r z n, rnn: h}
# Each cell names the arrays that give PyTorch's four tensors. A list has one array for each gate, in PyTorch's order.
# Otherwise `gates` is the stored order. One array for both weights has the input's rows first; one for both biases has
# a row for each. The first cell whose names and shapes fit is taken.
cells:
  - name: Flax's LSTM cell
    kind: lstm
    weight_ih: [ii.kernel, if.kernel, ig.kernel, io.kernel]
    weight_hh: [hi.kernel, hf.kernel, hg.kernel, ho.kernel]
    bias_hh: [hi.bias, hf.bias, hg.bias, ho.bias]
  - name: Flax's GRU cell
    kind: gru
    weight_ih: [ir.kernel, iz.kernel, in.kernel]
    weight_hh: [hr.kernel, hz.kernel, hn.kernel]
    bias_ih: [ir.bias, iz.bias, in.bias]
    bias_hh: [null, null, hn.bias]
  - {name: Flax's simple cell, kind: rnn, weight_ih: i.kernel, weight_hh: h.kernel, bias_ih: i.bias}
  - {name: NNX's LSTM cell, kind: lstm, weight_ih: dense_i.kernel, weight_hh: dense_h.kernel, bias_hh: dense_h.bias}
  - {name: NNX's GRU cell, kind: gru, weight_ih: dense_i.kernel, weight_hh: dense_h.kernel, bias_ih: dense_i.bias}
  - {name: NNX's simple cell, kind: rnn, weight_ih: dense_i.kernel, weight_hh: dense_h.kernel, bias_ih: dense_i.bias}
  - {name: Keras's LSTM, kind: lstm, weight_ih: kernel, weight_hh: recurrent_kernel, bias_ih: bias}
  - name: Keras's GRU
    kind: gru
    gates: z r n
    weight_ih: kernel
    weight_hh: recurrent_kernel
    bias_ih: bias
    bias_hh: bias
  - name: Keras's GRU with reset_after=False
    kind: gru
    weight_ih: kernel
    weight_hh: recurrent_kernel
    bias_ih: bias
    refuse: &reset_first >-
      applies the reset gate before the matrix, and nn.GRU applies it after. No weights make nn.GRU compute the same, so
      write the cell by hand in the twin
  - {name: Keras's SimpleRNN, kind: rnn, weight_ih: kernel, weight_hh: recurrent_kernel, bias_ih: bias}
  - name: Haiku's LSTM
    kind: lstm
    gates: i g f o
    weight_ih: linear.w
    weight_hh: linear.w
    bias_ih: linear.b
    unstored_bias: {f: 1}
  - name: Haiku's VanillaRNN
    kind: rnn
    weight_ih: linear.w
    weight_hh: linear_1.w
    bias_ih: linear.b
    bias_hh: linear_1.b
    called: rnn
  - {name: Sonnet's LSTM, kind: lstm, weight_ih: w_i, weight_hh: w_h, bias_ih: b}
  - {name: The GRU of Haiku and Sonnet, kind: gru, weight_ih: w_i, weight_hh: w_h, bias_ih: b, refuse: *reset_first}
  - name: TensorFlow 1's LSTM cell
    kind: lstm
    gates: i g f o
    weight_ih: kernel
    weight_hh: kernel
    bias_ih: bias
    unstored_bias: {f: 1}
    called: lstm
  - {name: Equinox's LSTM cell, kind: lstm, outputs_first: true, weight_ih: weight_ih, weight_hh: weight_hh, bias_ih: bias}
  - name: Equinox's GRU cell
    kind: gru
    outputs_first: true
    weight_ih: weight_ih
    weight_hh: weight_hh
    bias_ih: bias
    bias_hh: [null, null, bias_n]

# Words of layers' names that mean the same.
synonyms:
  q: [query, queries, wq]
  k: [key, keys, wk]
  v: [value, values, wv]
  out: [o, wo, output]
  qkv: [wqkv]
  attn: [attention, att, mha]
  norm: [ln, layernorm, normalization, rmsnorm]
  bn: [batchnorm]
  mlp: [ff, ffn, ffw, feedforward]
  embed: [emb, embedding, embeddings, embedder]
  token: [tok, tokens, word, wte]
  pos: [position, positions, positional, wpe]
  head: [classifier, logits, unembed]
  shortcut: [downsample, skip, residual]
  forward: [fw, fwd]
  backward: [bw, bwd, reverse]
  enc: [encoder]
  dec: [decoder]
  layer: [layers, block, blocks, h]
  cls: [class]
# These say which layer it is, wherever they stand in its name.
telling: [q, k, v, gate, up, down, forward, backward, token, pos]
# These only say that it is a layer.
filler: [proj, projection, linear, dense, to]
# Without numbers, these give the order of similar layers.
ordinals: {in: 0, input: 0, pre: 0, first: 0, a: 0, b: 1, second: 1, mid: 1, c: 2, out: 3, post: 3, last: 3, final: 3}

# The names of the parts of a fused layer, by a word in its name, or else by their number.
fused: {qkv: [q, k, v], kv: [k, v], gate: [gate, up]}
fused_by_count: {3: [q, k, v], 2: [gate, up]}
# Attributes of a PyTorch module that hold its number of attention heads.
head_counts: [num_heads, n_heads, n_head, nhead, heads, num_attention_heads, num_key_value_heads, num_kv_heads]

# What arrays with no place in the twin may be, by a glob.
explanations:
  ? >-
    The source normalises a kernel at each call (weight or spectral norm), so the stored kernel alone is a wrong weight.
    Give the twin the same parametrization, or save the normalised kernel.
  : ["*WeightNorm*", "*weight_norm*", "*SpectralNorm*", "*spectral*", "*.sigma", "*vector_u*"]
  These are LoRA factors of a kind that --lora does not know. Merge them in the training code.: ["*lora*", "*LoRA*"]
