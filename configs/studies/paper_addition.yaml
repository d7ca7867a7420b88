# The central experiment of "The Confidence Shortcut", with its three arms side by side on one GPU. `make gpu` runs it.
name: paper_addition
seeds: [41]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks: [paper/addition]
runs_per_gpu: 3
overrides:
  trainer: {replay: true, save_interval: 5000}
  evaluation: {validation_decoders: [confidence], decoders: [confidence, oracle], batch_size: 1024, report: false}
