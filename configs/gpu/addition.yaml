# It goes after the preset: mdm train --config strong/addition --config gpu/addition.
preset: gpu/addition
denoiser: {width: 64}
data: {batch_size: 256, validation_size: 500, test_size: 10000, stratum_size: 5000}
trainer: {max_steps: 4000, val_check_interval: 2000, save_interval: 2000, log_every_n_steps: 200}
evaluation: {batch_size: 2048}
