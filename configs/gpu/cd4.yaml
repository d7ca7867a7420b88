# It goes after the preset: mdm train --config strong/cd4 --config gpu/cd4.
preset: gpu/cd4
task: {max_result: 1000, targets: uniform, easier: 0.2}
denoiser: {layers: 8, heads: 8, width: 384}
data: {batch_size: 1024, train_size: 8000000, test_size: 1000}
optimizer: {lr: 0.002, muon_lr: 0.01}
trainer: {max_steps: 25000, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation:
  batch_size: 1000
  decoder_options:
    checked: {orders: confidence+sampled*31+sampled_forward*96}
