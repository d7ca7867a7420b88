# Does training on a model's own verified answers cure the shortcut, or deepen it? And which decoder helps, at what cost?
# The plan was fixed before these seeds ran.
#
# Recipe: the demo's two models, which never meet a chain of three steps, are the `start`. Every decoder is tried on
#   them. Each further arm trains them for 300 more steps. The rates and options were chosen on seeds 700 to 702.
#   `self_taught` and `grpo` practise on chains of at most 7, without their answers. `taught` has those answers, and so is
#   their ceiling. `control` has more of the start's own easy problems, in batches so large that it takes about as long as
#   `self_taught`. `prism` has those easy problems too.
# Measure: the share of 100 test problems of the hardest stratum that are solved.
# Counted: the runs that solve 10% of the natural test problems, and half as many as the best run of their arm.
# Test: Wilcoxon's signed-rank test, paired by seed. Each arm against `control` is two-sided, at 5% for the four together:
#   an arm above it cures, and one below it deepens. Each decoder is set against `confidence` on the same weights, at 5%
#   for all together. "No" rules out 5 points.
name: verifier
seeds: [4000, 4001, 4002, 4003, 4004, 4005, 4006, 4007, 4008, 4009]
arms:
  start:
    data.batch_size: 32
    evaluation.decoders: [confidence, oracle, repair, checked, remask, info_gain, remdm, p2, mgdm]
  control: {init_from: {arm: start}, trainer.max_steps: 300}  # it alone has its task's large batch
  self_taught: &practice
    masking: self_taught
    init_from: {arm: start}
    trainer.max_steps: 300
    data: {batch_size: 32, keep: [1, 1, 0, 0], extra: [0, 2000, 0, 0]}
  grpo: {<<: *practice, masking: grpo}
  taught: {<<: *practice, masking: uniform}
  prism:
    masking: prism
    init_from: {arm: start}
    trainer.max_steps: 300
    data.batch_size: 32
    evaluation.decoders: [prism, confidence, oracle]
tasks:
  sums:
    config: strong/addition
    preset_steps: 300
    denoiser: {layers: 3}
    masking_options: {prism: {temperature: 3, filled: 8}}  # or else it would hardly meet a mistake
    trainer: {max_steps: 600, val_check_interval: 300}
    data: {batch_size: 1024, strata: [0, 3, 8, 28], keep: [1, 0, 0, 0]}
  programs:
    config: program
    preset_steps: 300
    trainer: {max_steps: 300, val_check_interval: 150}
    data: {batch_size: 448, train_size: 20000, strata: [0, 3, 8, 12], keep: [1, 0, 0, 0]}
overrides:
  data: {validation_size: 50, test_size: 100, stratum_size: 100}
  trainer.precision: 32-true
  evaluation: {decoders: [confidence, oracle], report: false}
