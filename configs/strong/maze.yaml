# 30 × 30 mazes with loops, by a model that spreads a wave from the goal. docs/revision.md has its time and score.
preset: strong/maze
task: {name: maze, size: 15, loops: true}
layout: waves
denoiser: {name: looped, mixing: nearest, layers: 1, loops: 4, heads: 4, width: 32}
masking: {name: rollout, feedback: none, shortest: 48, longest: 96}
data: {batch_size: 4, train_size: 1000, extra: [0, 0, 500, 0], validation_size: 16, test_size: 40, stratum_size: 10}
optimizer: {muon_lr: 0.02, ema_decay: 0.99}
trainer: {max_steps: 3000, val_check_interval: 1000, save_interval: 1000, select_by: step}
evaluation:
  batch_size: 8
  decoders: [revise]
  validation_decoders: [revise]
  decoder_options:
    revise: {feedback: none, belief: 0, patience: 8, budget: 160}
