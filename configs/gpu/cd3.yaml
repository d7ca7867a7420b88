# It goes after the preset: mdm train --config strong/cd3 --config gpu/cd3.
preset: gpu/cd3
task: {max_result: 1000}
denoiser: {layers: 6, heads: 8, width: 256}
data: {batch_size: 1024, train_size: 2000000, test_size: 1000}
optimizer: {lr: 0.002, muon_lr: 0.01}
trainer: {max_steps: 20000, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation: {batch_size: 1000}
