# A looped model that revises its answer, trained on generated puzzles. docs/revision.md has its time and score.
preset: strong/sudoku
task: sudoku
layout: inplace
denoiser: {name: looped, mixing: means, layers: 2, loops: 2, heads: 3, width: 72}
masking: {name: rollout, feedback: hints, shortest: 16, longest: 64}
data:
  batch_size: 8
  train_size: 2000
  extra: [0, 0, 0, 8000, 0]
  symmetries: true
  validation_size: 32
  test_size: 100
  stratum_size: 20
optimizer: {muon_lr: 0.02, weight_decay: 0.05, ema_decay: 0.995}
trainer: {max_steps: 14000, val_check_interval: 7000, save_interval: 1000, select_by: step}
evaluation:
  decoders: [revise]
  validation_decoders: ["revise:budget=128"]
  decoder_options:
    revise: {feedback: hints, noise: 0.4, budget: 1024}
