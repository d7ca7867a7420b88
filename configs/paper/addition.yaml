# The published set-up of "The Confidence Shortcut" for addition. It needs a GPU.
preset: paper/addition
seed: 41
task: {name: addition, digits: 32, paper_tests: true, leading_zeros: false}
layout: paper
denoiser: {name: transformer, layers: 2, heads: 2, width: 128, dropout: 0.1, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 1}
  puma: {k_start: 3, k_end: 16, k_increment: 3, ramp: 0.416666}  # K rises every 25,000 steps
data:
  batch_size: 256
  validation_size: 256
  probe_size: 10000
  train_size: 20000
  test_size: 10000
  stratum_size: 500
optimizer:
  name: adamw
  lr: 1.0e-3
  final_lr: 1.0e-4
  schedule: cosine
  warmup_steps: 2000
  betas: [0.9, 0.99]
  weight_decay: 0.1
  decay_all: true
  ema_decay: 0.9999
trainer:
  max_steps: 300000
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
    oracle: {score: logit}
  paper_measure: exact_match
  published:
    - {masking: uniform, decoder: confidence, stratum: 28+, value: 0.992}
    - {masking: puma, decoder: confidence, stratum: 28+, value: 0.908}
    - {masking: puma, decoder: oracle, stratum: 28+, value: 1.0}
    - {masking: papl, decoder: confidence, stratum: 28+, value: 0.026}
