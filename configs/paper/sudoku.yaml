# The published set-up of "The Confidence Shortcut" for Sudoku. It needs a GPU.
# The paper trains on sudoku-extreme: pass it as --data.train_file, or puzzles are generated.
preset: paper/sudoku
seed: 41
task: {name: sudoku, oracle: solver, forcing: 3}
layout: paper
denoiser: {name: transformer, layers: 8, heads: 8, width: 256, dropout: 0.0, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 8, k_end: 40, k_increment: 5, ramp: 0.388873}  # K rises every 16,666 steps
data:
  batch_size: 256
  validation_size: 256
  probe_size: 500
  probe_stratum: 2
  train_size: 500000
  test_size: 1000
  stratum_size: 1000
  tier_sizes: [1000, 1000, 500, 200, 100, 500]
  kinds: {search: 200}
  by_rating: true
  percentiles: [50, 80, 95, 99]
  percentile_side: easier
  keep: [1, 1.0e-2, 1.0e-4, 1.0e-6, 1.0e-8, 1.0e-10]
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
  max_steps: 300000
  precision: 32-true
  gradient_clip_val: 1.0
  fillers: each
  val_check_interval: 8000
  early_validations: 5
  save_interval: 1000
  log_every_n_steps: 200
  select_by: loss
evaluation:
  batch_size: 256
  decoders: [confidence, oracle, random, "oracle:order=technique"]
  decoder_options:
    confidence: {score: rounded_probability}
    oracle: {ties: position}
  paper_measure: token_accuracy
