# Any prompts and answers: mdm train --config text --data.train_file pairs.csv. See docs/text.md.
preset: text
task: text
layout: sequence
denoiser: {name: transformer, layers: 3, heads: 4, width: 64, expansion: 2, qk_norm: true}
masking: uniform
data: {batch_size: 64, validation_size: 200, test_size: 1000, stratum_size: 200}
optimizer: {weight_decay: 0.05}
trainer: {max_steps: 3000, val_check_interval: 1000}
evaluation: {batch_size: 128}
