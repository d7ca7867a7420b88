# `make demo`: small models that never meet a chain of three or more dependent steps in training.
name: demo
seeds: [0, 1, 2]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks:
  small-addition:
    config: strong/addition
    preset_steps: 600
    denoiser: {layers: 3}
    trainer: {max_steps: 600, val_check_interval: 300}
    data: {strata: [0, 3, 8, 16, 28], keep: [1, 0, 0, 0, 0]}
  program:
    preset_steps: 300
    trainer: {max_steps: 300, val_check_interval: 150}
    data: {train_size: 20000, strata: [0, 3, 8, 12], keep: [1, 0, 0, 0]}
overrides:
  preset: demo
  data: {validation_size: 16, test_size: 50, stratum_size: 50}
  trainer.precision: 32-true
  evaluation: {decoders: [confidence, oracle, repair, checked], report: false}
