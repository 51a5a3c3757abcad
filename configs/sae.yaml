version: 1
description: A top-k sparse autoencoder, with the input statistics that it needs.
sizes: {width: null, features: null}
prefixes: [sae_params.]
rules:
  - {from: W_enc, to: W_enc, axes: width features -> width features, tp: features}
  - {from: W_dec, to: W_dec, axes: features width -> features width, tp: features}
  - {from: b_mid, to: b_mid, axes: features -> features, tp: features}
  - {from: b_pre, to: b_pre}
  - {from: b_post, to: b_post}
  - {from: info.whitening_matrix, to: whitening_matrix}
  - {from: info.feature_means, to: feature_means}
  - {from: info.feature_square_means, to: feature_square_means}
  - {from: info.avg_norm, to: avg_norm}
ignore:
  - info.activated_in
  - info.feature_density
  - info.grad_*
  - info.n_steps
  - info.weight_grad_norms
  - info.weight_norms
