# `make paper`: one seed of studies/digits32. One seed decides nothing.
name: paper
seeds: [0]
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
