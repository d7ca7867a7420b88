# The set-up of "The Confidence Shortcut" for addition, at a size for one CPU core. studies/replication uses it.
preset: small/addition
task: {name: addition, digits: 12, paper_tests: true, leading_zeros: false}
layout: paper
denoiser: {name: transformer, layers: 2, heads: 4, width: 64, qk_norm: true, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 1}
  puma: {k_start: 2, k_end: 6, k_increment: 1, ramp: 0.416666}
data: {batch_size: 64, train_size: 20000, validation_size: 100, test_size: 1000, stratum_size: 500, strata: [0, 4, 8, 10]}
optimizer: {name: muon, muon_lr: 0.005, lr: 2.0e-3, final_lr: 2.0e-4, warmup_steps: 100, weight_decay: 0.05, ema_decay: 0.99}
trainer:
  max_steps: 6000
  precision: 32-true
  fillers: each
  val_check_interval: 500
  snapshot_interval: 1000
  log_every_n_steps: 250
  select_by: step  # natural sums cannot tell the later checkpoints apart
evaluation:
  batch_size: 256
  decoders: [confidence, oracle, repair]
  decoder_options:
    confidence: {score: logit}
    oracle: {score: logit}
    repair: {score: logit}
  published:  # for sums of 32 digits
    - {masking: uniform, decoder: confidence, stratum: 28+, value: 0.992}
    - {masking: puma, decoder: confidence, stratum: 28+, value: 0.908}
    - {masking: puma, decoder: oracle, stratum: 28+, value: 1.0}
    - {masking: papl, decoder: confidence, stratum: 28+, value: 0.026}
  differences:
    - The sums have 12 digits and the hardest chains 10, against 32 and 28.
    - The model has a width of 64 and four heads, against 128 and two, and normalises its queries and keys.
    - It trains for 6,000 steps of 64 sums with Muon, against 300,000 steps of 256 with AdamW.
    - PUMA's K rises from 2 to 6, against 3 to 16.
    - The weights are averaged with a decay of 0.99, against 0.9999, and the last ones are scored.
