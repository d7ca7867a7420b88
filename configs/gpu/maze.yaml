# It goes after the preset: mdm train --config strong/maze --config gpu/maze.
preset: gpu/maze
task: {natural_widths: [5, 20]}
denoiser: {loops: 8, width: 128}
data: {batch_size: 256, train_size: 200000, validation_size: 100, stratum_size: 100}
optimizer: {ema_decay: 0.999}
trainer: {max_steps: 20000, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation: {batch_size: 100}
