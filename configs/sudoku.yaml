# Sudoku on a laptop, from generated puzzles. docs/results.md has its time and score.
preset: sudoku
task: sudoku
layout: inplace
denoiser: {name: transformer, layers: 8, heads: 3, width: 48, expansion: 2, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 8, k_end: 40, k_increment: 5}
data: {batch_size: 16, train_size: 20000, validation_size: 64, test_size: 100, stratum_size: 20, symmetries: true}
trainer: {max_steps: 5500, val_check_interval: 2750}
