# The published set-up of "The Confidence Shortcut" for Countdown. It needs a GPU.
# The paper trains on the CD4 file: pass it as --data.train_file, or problems are generated.
preset: paper/countdown
seed: 41
task: {name: countdown, numbers: 4, max_number: 99, chains: random}
layout: paper
denoiser: {name: transformer, layers: 12, heads: 12, width: 384, dropout: 0.0, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 4, k_end: 20, k_increment: 3, ramp: 0.3999895}  # K rises every 13,333 steps
data:
  batch_size: 256
  validation_size: 256
  probe_size: 1000
  whole_file: true
  train_size: 500000
  test_size: 1000
  stratum_size: 500
  keep: [0.1, 1, 1]
optimizer:
  name: adamw
  lr: 3.0e-4
  final_lr: 1.0e-5
  schedule: cosine
  warmup_steps: 1000
  betas: [0.9, 0.99]
  weight_decay: 0.01
  decay_all: true
  ema_decay: 0.9999
trainer:
  max_steps: 200000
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
    confidence: {score: logit}
    oracle: {ties: position}
  selective_reveal: true
  reveal_fillers: false
  paper_measure: slot_match
