# 30 × 30 mazes with loops, by a model that spreads a wave from the goal. docs/results.md has its time and score.
preset: strong/maze
# It trains on small mazes, where the wave's front is a large share of the cells. The strata are 30 × 30.
task: {name: maze, size: 15, loops: true, natural_widths: [5, 16]}
layout: waves
denoiser: {name: looped, mixing: nearest, layers: 1, loops: 4, heads: 4, width: 48, expansion: 3}
masking: {name: rollout, feedback: none, shortest: 4, longest: 48, stay: true}
data: {batch_size: 12, train_size: 15000, validation_size: 8, test_size: 100, stratum_size: 8, strata: [60, 90, 105]}
optimizer: {muon_lr: 0.015, weight_decay: 0.01, ema_decay: 0.995}
trainer: {max_steps: 7000, val_check_interval: 3500, save_interval: 1000, select_by: step}
evaluation:
  batch_size: 8
  diagnose: false  # the oracle's order, one cell a pass, means nothing to this model
  decoders: [revise]
  validation_decoders: [revise]
  decoder_options:
    revise: {feedback: none, belief: 0, patience: 8, budget: 128, fallback: last}
