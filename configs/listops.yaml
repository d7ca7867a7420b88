# ListOps on a laptop. docs/results.md has its time and score.
preset: listops
task: listops
layout: inplace
denoiser: {name: transformer, layers: 4, heads: 4, width: 64, expansion: 2, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 2, k_end: 10, k_increment: 2}
data: {batch_size: 64, train_size: 100000, validation_size: 200, test_size: 500, stratum_size: 500}
trainer: {max_steps: 2000, val_check_interval: 500}
