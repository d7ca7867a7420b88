# Two settings of studies/papl_search never learned to add, so they could show no collapse. Here PAPL takes over from a
# start under uniform masking, as in studies/digits32. The plan was fixed before this seed ran.
#
# Recipe: that of studies/digits32, changed as each task says. The start has Muon and no dropout under both.
# Measure and collapse: as in studies/papl_search.
# Test: none. This is a search, on a seed that no other study uses. A setting that collapses must be confirmed against
#   uniform masking, on fresh seeds.
name: papl-continued
seeds: [5002]
learned: 0.95
arms:
  start:
    masking: uniform
    task.zeros: 0.5
    denoiser.dropout: 0
    trainer.max_steps: 2500
    optimizer: {name: muon, muon_lr: 0.004, lr: 4.0e-3, schedule: constant, weight_decay: 0.05, decay_all: false}
    data.stratum_size: 10
    evaluation.decoders: [confidence]
  papl: {masking: papl, init_from: {arm: start}}
tasks:
  alpha 5, paper's width:
    config: small/digits32
    masking_options.papl.alpha: 5
    denoiser: {width: 128, dropout: 0.1, expansion: 3, mask_logit: true}
    optimizer: {name: adamw, lr: 1.0e-3, final_lr: 1.0e-4, schedule: cosine, betas: [0.9, 0.99], weight_decay: 0.1, decay_all: true}
    trainer.gradient_clip_val: 1.0
  alpha 50: {config: small/digits32, masking_options.papl.alpha: 50}
overrides:
  trainer: {max_steps: 15000, val_check_interval: 2500, snapshot_interval: null}
  evaluation: {snapshots: 0, decoders: [confidence, oracle], report: false}
