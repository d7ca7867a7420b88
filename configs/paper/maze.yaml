# The published set-up of "The Confidence Shortcut" for mazes. It needs a GPU.
preset: paper/maze
seed: 41
task: {name: maze, size: 10, paper_tests: true}
layout: paper
denoiser: {name: transformer, layers: 3, heads: 3, width: 192, dropout: 0.1, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 10, k_end: 40, k_increment: 3}
data:
  batch_size: 256
  validation_size: 256
  probe_size: 5000
  train_size: 10000
  test_size: 1000
  stratum_size: 300
optimizer:
  name: adamw
  lr: 3.0e-4
  final_lr: 1.0e-5
  schedule: cosine
  warmup_steps: 2000
  betas: [0.9, 0.99]
  weight_decay: 0.01
  decay_all: true
  ema_decay: 0.9999
trainer:
  max_steps: 50000
  precision: 32-true
  gradient_clip_val: 1.0
  fillers: each
  val_check_interval: 5000
  early_validations: 5
  save_interval: 1000
  log_every_n_steps: 200
  select_by: loss
evaluation:
  batch_size: 256
  decoder_options:
    confidence: {score: rounded_probability}
    oracle: {ties: position}
  paper_measure: exact_match
