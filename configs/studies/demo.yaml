# `make demo`: small addition models that never meet a carry chain of three or more columns in training.
name: demo
seeds: [0, 1, 2]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks:
  small-addition:
    config: strong/addition
    preset: demo
    preset_steps: 600
    denoiser: {layers: 3}
    trainer: {max_steps: 600, val_check_interval: 300}
    data: {validation_size: 16, test_size: 50, stratum_size: 50, strata: [0, 3, 8, 16, 28], keep: [1, 0, 0, 0, 0]}
    evaluation: {decoders: [confidence, oracle, checked], report: false}
