# 32-digit addition on a laptop. docs/results.md has its time and score.
preset: addition
task: {name: addition, digits: 32}
layout: inplace
denoiser: {name: transformer, layers: 2, heads: 4, width: 64, expansion: 2, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 1}
  puma: {k_start: 3, k_end: 16, k_increment: 3}
data: {batch_size: 32, train_size: 30000, validation_size: 64, test_size: 500, stratum_size: 100}
trainer: {max_steps: 1500, val_check_interval: 500}
