# 10 × 10 mazes on a laptop. docs/results.md has its time and score.
preset: maze
task: {name: maze, size: 10}
layout: inplace
# Two heads keep attention local. With a view of the whole maze, the model makes confident guesses from afar.
denoiser: {name: transformer, layers: 3, heads: 2, width: 32, expansion: 2, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 10, k_end: 40, k_increment: 3}
data: {batch_size: 16, train_size: 10000, validation_size: 16, test_size: 200, stratum_size: 16}
trainer: {max_steps: 1000, val_check_interval: 500}
evaluation: {batch_size: 16}
