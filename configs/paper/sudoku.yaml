# The published set-up of "The Confidence Shortcut" for Sudoku. It needs a GPU.
# The paper trains on sudoku-extreme: pass it as --data.train_file, or puzzles are generated.
preset: paper/sudoku
seed: 41
task: {name: sudoku, oracle: solver}
layout: sequence
denoiser: {name: transformer, layers: 8, heads: 8, width: 256, dropout: 0.0, tie_embeddings: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 8, k_end: 40, k_increment: 5}
data:
  batch_size: 256
  validation_size: 256
  train_size: 500000
  test_size: 1000
  stratum_size: 500
  by_rating: true
  percentiles: [50, 80, 95, 99]
  keep: [1, 1.0e-2, 1.0e-4, 1.0e-6, 1.0e-8, 1.0e-10]
optimizer:
  name: adamw
  lr: 3.0e-4
  final_lr: 1.0e-5
  schedule: cosine
  warmup_steps: 2000
  betas: [0.9, 0.99]
  weight_decay: 0.01
  ema_decay: 0.9999
trainer:
  max_steps: 300000
  precision: 32-true
  gradient_clip_val: 1.0
  val_check_interval: 5000
  save_interval: 1000
  log_every_n_steps: 200
  select_by: loss
evaluation:
  batch_size: 256
