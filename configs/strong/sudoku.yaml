# A model that searches, trained on generated puzzles. docs/results.md has its time and score.
preset: strong/sudoku
task: sudoku
layout: inplace
denoiser: {name: candidates, layers: 2, loops: 6, width: 16, expansion: 1}
masking: deduce
data:
  batch_size: 16
  train_size: 200
  extra: [0, 0, 0, 3000, 0]
  validation_size: 24
  test_size: 50
  stratum_size: 10
optimizer: {lr: 0.01, muon_lr: 0.015, weight_decay: 0.02, warmup_steps: 30}
trainer: {max_steps: 10000, precision: 32-true, val_check_interval: 5000, save_interval: 1000, select_by: step}
evaluation:
  batch_size: 250
  diagnose: false  # the oracle's order, one cell a pass, means nothing to this model
  decoders: [deduce]
  validation_decoders: ["deduce:budget=64"]
