# The paper's claims at its own size: sums of 32 digits, and carry chains of 28. The plan was fixed before these seeds ran.
#
# Recipe: small/digits32, which was chosen on seeds 321 to 324, by whether every masking learns the natural sums.
# Measure: the share of 250 test sums with a chain of 28 that are solved, in the mean of the last three snapshots.
# Counted: the runs whose last weights solve 95% of the 200 natural test sums by `confidence`.
# Test: Wilcoxon's signed-rank test, paired by seed. Each masking against `uniform` is two-sided, at 5% for the two
#   comparisons together. Each claim of the paper takes the same interval, in its own direction: PUMA trails uniform,
#   the oracle restores PUMA, PAPL trails uniform, and PAPL still trails under the oracle; and in most of PUMA's
#   failures the first wrong digit is early, sure, off by one and at the top of the chain. "No" rules out 5 points.
#   A comparison in which fewer than eight seeds count takes Student's t instead, as every study's does.
name: digits32
seeds: [2000, 2001, 2002, 2003, 2004, 2005, 2006, 2007]
learned: 0.95
arms:
  start:  # on sums with many zeros, which show the model where each column's digits stand
    task.zeros: 0.5
    trainer: {max_steps: 1500, val_check_interval: 1500, snapshot_interval: null}
    optimizer: {warmup_steps: 100, final_lr: 4.0e-3, ema_decay: 0.99}
    data.stratum_size: 50
    evaluation.decoders: [confidence]
  uniform: {masking: uniform, init_from: {arm: start}}
  papl: {masking: papl, init_from: {arm: start}}
  puma: {masking: puma, init_from: {arm: start}}
tasks: [small/digits32]
overrides:
  evaluation.report: false
