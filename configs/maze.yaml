# 10 × 10 mazes on a laptop. docs/presets.md has its time and score.
preset: maze
task: {name: maze, size: 10}
layout: inplace
denoiser: {name: transformer, layers: 3, heads: 4, width: 48, expansion: 2, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 10, k_end: 40, k_increment: 3}
data: {batch_size: 16, train_size: 10000, validation_size: 16, test_size: 100, stratum_size: 8}
trainer: {max_steps: 800, val_check_interval: 800}
evaluation: {batch_size: 16}
