# The recipe of revising_sudoku, shortened, and without one part at a time. docs/revision.md has its results.
# Every arm applies its layers as often in a step, so that all train equally long. Revision is taken away by decoding
# the same models with `confidence`.
name: ablation
seeds: [0, 1, 2]
arms:
  whole:
  no carry: {denoiser.carry: false}
  no noise: {masking.feedback: none, evaluation.decoder_options.revise.feedback: none}
  no harder data: {data.extra: null}
  no rollouts:
    masking: uniform
    denoiser: {carry: false, loops: 4}
    evaluation.decoder_options.revise.feedback: samples
overrides:
  data.validation_size: 0
  evaluation: {decoders: [revise, confidence], diagnose: false, report: false, batch_size: 16}
tasks:
  sudoku:
    config: revising_sudoku
    trainer.max_steps: 1500
    data: {train_size: 300, strata: [0, 10], extra: [0, 600], stratum_size: 50, tier_sizes: [10, 50]}
    evaluation.decoder_options.revise.budget: 256
  addition:
    config: strong/addition
    denoiser: {name: looped, mixing: nearest, layers: 1, loops: 2, heads: 2, width: 32}
    masking: {name: rollout, feedback: hints, shortest: 4, longest: 24, signal: 1.0}
    trainer.max_steps: 800
    data: {extra: [0, 100], test_size: 50, stratum_size: 50}
    evaluation.decoder_options.revise: {feedback: hints, noise: 0.4, budget: 48}
