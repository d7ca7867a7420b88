# Does any setting make PAPL collapse at 32 digits, as it does in the paper? The plan was fixed before this seed ran.
#
# Recipe: that of studies/digits32, changed as each task says. Every step is PAPL's, those of the start too.
# Measure: the share of 250 test sums with a chain of 28 that the last averaged weights solve.
# A collapse: under half of them are solved, by `confidence` and by the oracle alike, while 95% of the natural sums are.
# Test: none. This is a search, on a seed that no other study uses. A setting that collapses must be confirmed against
#   uniform masking, on fresh seeds.
name: papl-search
seeds: [5000]
learned: 0.95
arms:
  start:
    task.zeros: 0.5
    trainer.max_steps: 2500
    optimizer.schedule: constant
    data.stratum_size: 10
    evaluation.decoders: [confidence]
  papl: {init_from: {arm: start}}
tasks:
  alpha 5: {config: small/digits32}
  alpha 50: {config: small/digits32, masking_options.papl.alpha: 50}
  alpha 5, 30000 steps: {config: small/digits32, trainer.max_steps: 30000}
  alpha 5, paper's model:
    config: small/digits32
    denoiser: {heads: 2, width: 128, dropout: 0.1, qk_norm: false, expansion: 3, mask_logit: true}
    optimizer: {name: adamw, lr: 1.0e-3, final_lr: 1.0e-4, schedule: cosine, betas: [0.9, 0.99], weight_decay: 0.1, decay_all: true}
    trainer: {max_steps: 10000, gradient_clip_val: 1.0}
overrides:
  masking: papl
  masking_options.papl.alpha: 5
  trainer: {max_steps: 5000, val_check_interval: 2500, snapshot_interval: null}
  evaluation: {snapshots: 0, decoders: [confidence, oracle], report: false}
