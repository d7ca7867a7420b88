# Shuffled programs of 16 lines on a laptop.
preset: program
task: program
layout: inplace
denoiser: {name: transformer, layers: 3, heads: 4, width: 48, expansion: 2, qk_norm: true}
masking: uniform
masking_options:
  papl: {alpha: 1}
  puma: {k_start: 2, k_end: 8, k_increment: 2}
data: {batch_size: 32, train_size: 10000, validation_size: 50, test_size: 100, stratum_size: 100}
trainer: {max_steps: 600, val_check_interval: 300}
evaluation: {decoders: [confidence, oracle, repair]}
