# The set-up of "The Confidence Shortcut" for sums of 32 digits, for one CPU core. With learned positions, a model this
# small learns them only from a start on sums with many zeros, which studies/digits32 gives it.
preset: small/digits32
task: {name: addition, digits: 32, paper_tests: true, leading_zeros: false}
layout: paper
denoiser: {name: transformer, layers: 2, heads: 4, width: 64, qk_norm: true, expansion: 2, tie_embeddings: true, bias: true}
masking: uniform
masking_options:
  papl: {alpha: 1}
  puma: {k_start: 3, k_end: 16, k_increment: 3, ramp: 0.416666}
data: {batch_size: 32, train_size: 20000, validation_size: 50, test_size: 200, stratum_size: 250, strata: [28]}
optimizer: {name: muon, muon_lr: 0.004, lr: 4.0e-3, final_lr: 2.0e-4, warmup_steps: 100, weight_decay: 0.05, ema_decay: 0.995}
trainer:
  max_steps: 15000
  precision: 32-true
  fillers: each
  val_check_interval: 1500
  snapshot_interval: 1500
  log_every_n_steps: 500
  select_by: step
evaluation:
  batch_size: 256
  snapshots: 2
  decoders: [confidence, oracle, repair]
  decoder_options:
    confidence: {score: logit}
    oracle: {score: logit}
    repair: {score: logit}
  published:
    - {masking: uniform, decoder: confidence, stratum: 28+, value: 0.992}
    - {masking: puma, decoder: confidence, stratum: 28+, value: 0.908}
    - {masking: puma, decoder: oracle, stratum: 28+, value: 1.0}
    - {masking: papl, decoder: confidence, stratum: 28+, value: 0.026}
  differences:
    - The model has a width of 64 and four heads, against 128 and two. It normalises its queries and keys, and has no dropout.
    - It trains on batches of 32 sums with Muon, for far fewer than the paper's 300,000 steps of 256 sums with AdamW.
    - Its weights are averaged with a decay of 0.995, against 0.9999, and a score is the mean of its last three snapshots.
    - All maskings go on from one short start under uniform masking, on sums in which half of the digits are 0.
