# Two small addition models that take the confidence shortcut, on seeds that had no part in choosing them.
name: shortcut
seeds: [10, 11, 12, 13, 14]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
  oracle: {masking: oracle}
overrides:
  trainer.select_by: step  # natural sums cannot tell the checkpoints apart
  evaluation: {decoders: [confidence, oracle, random, remask], report: false}
tasks:
  small-addition:
    config: addition
    denoiser: {width: 32, heads: 2}
    data: {train_size: 1000, validation_size: 32, test_size: 200, stratum_size: 100, strata: [0, 4, 8, 16, 28]}
  narrow-heads:
    config: addition
    denoiser: {width: 32, heads: 4}
    data: {validation_size: 32, test_size: 200, stratum_size: 100, strata: [0, 4, 8, 16, 28]}
