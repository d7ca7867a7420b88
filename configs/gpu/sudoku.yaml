# It goes after the preset: mdm train --config strong/sudoku --config gpu/sudoku.
preset: gpu/sudoku
denoiser: {loops: 4, width: 64}
masking: {shortest: 20, longest: 160}
data: {batch_size: 64, train_size: 10000, extra: [0, 0, 0, 20000, 10000], validation_size: 200, test_size: 1000, stratum_size: 100}
optimizer: {muon_lr: 0.01, ema_decay: 0.999}
trainer: {max_steps: 20000, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation: {batch_size: 1000}
