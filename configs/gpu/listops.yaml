# It goes after the preset: mdm train --config strong/listops --config gpu/listops.
preset: gpu/listops
denoiser: {layers: 4, width: 128}
data: {batch_size: 512, train_size: 100000, extra: [0, 0, 100000, 200000, 200000]}
trainer: {max_steps: 20000, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation: {batch_size: 1024}
