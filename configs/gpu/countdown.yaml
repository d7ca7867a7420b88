# It goes after the preset: mdm train --config strong/countdown --config gpu/countdown.
preset: gpu/countdown
denoiser: {layers: 6, heads: 8, width: 256}
data: {batch_size: 1024, train_size: 500000, test_size: 1000}
optimizer: {lr: 0.002, muon_lr: 0.01}
trainer: {max_steps: 15000, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation: {batch_size: 1000}
