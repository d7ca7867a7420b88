# A model that revises its answer, trained on generated puzzles. strong/sudoku searches instead, and solves more.
preset: revising_sudoku
task: sudoku
layout: inplace
denoiser: {name: candidates, layers: 2, loops: 2, width: 16}
masking: {name: rollout, feedback: hints, shortest: 16, longest: 64, signal: 1.0}
data:
  batch_size: 4
  train_size: 1000
  extra: [0, 0, 0, 4000, 0]
  symmetries: true
  validation_size: 24
  test_size: 50
  stratum_size: 10
optimizer: {muon_lr: 0.02, ema_decay: 0.995}
trainer: {max_steps: 10000, val_check_interval: 5000, save_interval: 1000, select_by: step}
evaluation:
  decoders: [revise]
  validation_decoders: ["revise:budget=64"]
  decoder_options:
    revise: {feedback: hints, noise: 0.4, budget: 1024}
