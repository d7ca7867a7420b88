# It goes after the preset: mdm train --config strong/sudoku --config gpu/sudoku.
preset: gpu/sudoku
denoiser: {loops: 8, width: 64, expansion: 2}
data: {batch_size: 256, train_size: 1000, extra: [0, 0, 0, 20000, 10000], validation_size: 200, test_size: 1000, stratum_size: 100}
optimizer: {lr: 0.003, muon_lr: 0.01}
trainer: {max_steps: 20000, precision: auto, val_check_interval: 5000, save_interval: 5000, log_every_n_steps: 200}
evaluation: {batch_size: 1000}
