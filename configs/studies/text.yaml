# Masked diffusion against the autoregressive baseline, on your own file:
#   mdm study --config studies/text --data.train_file pairs.csv
name: text
seeds: [0, 1, 2]
tasks: [text]
arms:
  diffusion: {masking: uniform}
  autoregressive: {config: autoregressive}
overrides:
  evaluation: {decoders: [confidence, left_to_right], elbo: true, report: false}
