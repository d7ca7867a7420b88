# Countdown with three numbers up to 99, as in the public CD3 file. docs/results.md has its time and score.
preset: strong/cd3
task: {name: countdown, numbers: 3, max_number: 99, max_result: 200,
       without_targets: [22, 24, 25, 30, 32, 50, 65, 67, 96]}  # those of the test file
layout: capped
denoiser: {name: transformer, layers: 3, heads: 6, width: 96, expansion: 3, gated: true, qk_norm: true}
masking: uniform
data: {batch_size: 128, train_size: 200000, validation_size: 200, test_size: 100, stratum_size: 0}
optimizer: {lr: 0.005, muon_lr: 0.015, weight_decay: 0.05}
trainer: {max_steps: 2500, val_check_interval: 1250, select_by: step}
evaluation:
  batch_size: 500
  decoders: [confidence, checked]
  validation_decoders: [confidence]
  decoder_options:
    checked: {orders: confidence+sampled*15, groups: 8, threshold: 0.99, belief: 0.999}
