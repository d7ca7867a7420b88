# The confidence-shortcut study on the fast presets, shortened for two CPU cores.
name: fast
seeds: [0, 1, 2]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
  oracle: {masking: oracle}
overrides:
  trainer.select_by: step  # the validation sets are too small to choose by, and the arms keep equal steps
  evaluation: {decoders: [confidence, oracle, random, remask], report: false}
tasks:
  addition:
    data: {validation_size: 32, test_size: 300, stratum_size: 50}
  maze:
    trainer: {max_steps: 400, val_check_interval: 200}
    data: {train_size: 6000, validation_size: 4, test_size: 16, stratum_size: 8}
  listops:
    trainer: {max_steps: 1000, val_check_interval: 250}
    data: {train_size: 50000, validation_size: 100, test_size: 400, stratum_size: 200}
  countdown:
    trainer: {max_steps: 1600, val_check_interval: 400}
    data: {train_size: 100000, validation_size: 200, test_size: 600, stratum_size: 300}
    task.avoid_public_tests: false  # it is tested on generated problems only
    evaluation.selective_reveal: true
  sudoku:
    trainer: {max_steps: 1200, val_check_interval: 600}
    data: {train_size: 10000, validation_size: 8, test_size: 64, stratum_size: 12}
