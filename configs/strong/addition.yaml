# Addition from 1,000 natural sums, with answers that the model checks itself. docs/results.md has its time and score.
preset: strong/addition
task: {name: addition, digits: 32}
layout: neighbours
denoiser: {name: transformer, layers: 2, heads: 2, width: 32, expansion: 2, qk_norm: true}
masking: uniform
data: {batch_size: 32, train_size: 1000, validation_size: 32, test_size: 200, stratum_size: 200, strata: [0, 28]}
optimizer: {weight_decay: 0.05}
trainer: {max_steps: 1000, val_check_interval: 1000, select_by: step}
evaluation:
  decoders: [checked, confidence, oracle]
