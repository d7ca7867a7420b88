# Search on the task of latin_square.py.
task: latin
layout: cells
denoiser: {name: candidates, layers: 2, loops: 4, width: 16}
masking: deduce
data: {batch_size: 32, train_size: 5000, validation_size: 50, test_size: 50, stratum_size: 50}
trainer: {max_steps: 400, val_check_interval: 400}
evaluation: {decoders: ["deduce:budget=256", confidence], validation_decoders: ["deduce:budget=256"]}
