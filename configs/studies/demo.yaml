# `make demo`: the model of studies/shortcut, with fewer arms, seeds and problems.
name: demo
seeds: [0, 1, 2]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
overrides:
  trainer.select_by: step
  evaluation: {decoders: [confidence, oracle, checked], report: false}
tasks:
  small-addition:
    config: addition
    denoiser: {width: 32, heads: 2}
    data: {train_size: 1000, validation_size: 32, test_size: 100, stratum_size: 50, strata: [0, 4, 8, 16, 28]}
