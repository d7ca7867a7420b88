# Countdown with four numbers up to 13, with answers that the model checks itself. docs/results.md has its time and score.
preset: strong/countdown
task: {name: countdown, numbers: 4, max_number: 13, max_result: 200, targets: by_ways}
layout: capped
denoiser: {name: transformer, layers: 3, heads: 6, width: 96, expansion: 3, gated: true, qk_norm: true}
masking: uniform
data: {batch_size: 128, train_size: 100000, extra: [60000, 20000, 0], validation_size: 200, test_size: 200, stratum_size: 0}
optimizer: {lr: 0.005, muon_lr: 0.015, weight_decay: 0.05}
trainer: {max_steps: 6000, val_check_interval: 2000, select_by: step}
evaluation:
  batch_size: 256
  decoders: [checked, confidence]
  validation_decoders: [confidence]
  decoder_options:
    checked: {orders: confidence+sampled*3+sampled_forward*44, groups: 12, threshold: 0.99, belief: 0.9999}
