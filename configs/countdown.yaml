# Countdown with four numbers up to 13, on a laptop. docs/results.md has its time and score.
preset: countdown
task: {name: countdown, numbers: 4, max_number: 13, max_result: 200, targets: by_ways}
layout: inplace
denoiser: {name: transformer, layers: 4, heads: 6, width: 72, expansion: 3, gated: true, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 4, k_end: 12, k_increment: 2}
data: {batch_size: 128, train_size: 300000, validation_size: 500, test_size: 1000, stratum_size: 300}
optimizer: {lr: 0.005, muon_lr: 0.015, weight_decay: 0.05, schedule: cosine}
trainer: {max_steps: 7400, val_check_interval: 1850}
evaluation: {batch_size: 256}
