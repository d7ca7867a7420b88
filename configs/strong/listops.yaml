# ListOps from deep expressions, with answers that the model checks itself. docs/results.md has its time and score.
preset: strong/listops
task: listops
layout: inplace
denoiser: {name: transformer, layers: 2, heads: 4, width: 64, expansion: 4, gated: true, qk_norm: true}
masking: uniform
data:
  batch_size: 32
  train_size: 10000
  extra: [0, 0, 10000, 20000, 20000]
  validation_size: 200
  test_size: 500
  stratum_size: 500
trainer: {max_steps: 4000, val_check_interval: 1000, select_by: step}
evaluation:
  decoders: [checked, confidence, oracle]
  validation_decoders: [checked, confidence]
  decoder_options:
    checked: {orders: confidence+forward}
