# Does the paper's finding hold with rotary positions, at 32 digits? The plan was fixed before these seeds ran.
#
# Recipe: that of studies/digits32 in the layout `rotary`, which learns far sooner, so the start and the arms are shorter.
#   Their lengths were tried on seeds 321 and 322, under PUMA alone.
# Measure: the share of 150 test sums with a chain of 28 that are solved, in the mean of the last three snapshots.
# Counted: the runs that solve 10% of the 100 natural test sums, and half as many as the best run of their arm. The start
#   already adds, and in the trial PUMA then lost natural sums. A higher bar would set that very loss apart.
# Test: that of studies/digits32.
name: rotary
seeds: [4000, 4001, 4002, 4003, 4004, 4005, 4006, 4007]
arms:
  start:
    task.zeros: 0.5
    trainer: {max_steps: 500, snapshot_interval: null}
    optimizer.final_lr: 4.0e-3
    data.stratum_size: 10
    evaluation.decoders: [confidence]
  uniform: {masking: uniform, init_from: {arm: start}}
  papl: {masking: papl, init_from: {arm: start}}
  puma: {masking: puma, init_from: {arm: start}}
tasks: [small/digits32]
overrides:
  layout: rotary
  data: {validation_size: 25, test_size: 100, stratum_size: 150}
  optimizer.ema_decay: 0.99
  trainer: {max_steps: 3000, val_check_interval: 500, snapshot_interval: 500}
  evaluation:
    decoders: [confidence, oracle]
    report: false
    differences:
      - The model has rotary positions in place of learned ones.
      - It has a width of 64 and four heads, against 128 and two. It normalises its queries and keys, and has no dropout.
      - It trains for 3,000 steps of 32 sums with Muon, against 300,000 steps of 256 with AdamW.
      - Its weights are averaged with a decay of 0.99, against 0.9999, and a score is the mean of its last three snapshots.
      - All maskings go on from one short start under uniform masking, on sums in which half of the digits are 0.
