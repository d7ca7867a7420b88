# The set-up of "The Confidence Shortcut" for Sudoku, at a size for one CPU core. studies/small_others uses it.
preset: small/sudoku
task: {name: sudoku, size: 9}
layout: paper
denoiser: {name: transformer, layers: 3, heads: 4, width: 64, qk_norm: true, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 3, k_end: 10, k_increment: 1, ramp: 1}  # with the paper's K of 8 to 40, it learns nothing at this batch size
data: {batch_size: 16, train_size: 20000, symmetries: true, validation_size: 50, test_size: 150, stratum_size: 100, strata: [0, 10]}
optimizer: {name: muon, muon_lr: 0.005, lr: 2.0e-3, final_lr: 2.0e-4, warmup_steps: 100, weight_decay: 0.05, ema_decay: 0.99}
trainer: {max_steps: 12000, val_check_interval: 2000, fillers: each, select_by: step}
evaluation:
  decoders: [confidence, oracle, repair]
  validation_decoders: [confidence]
  decoder_options:
    confidence: {score: rounded_probability}
    oracle: {ties: position}
    repair: {score: rounded_probability}
  differences:
    - The puzzles are generated, and the hardest take 10 guesses or more. The paper's come from a file of rated ones.
    - The model has 3 layers of width 64, against 8 of width 256.
    - It trains with Muon on batches of 16, for a few thousand steps, against 300,000 steps of 256 with AdamW.
    - PUMA's K rises from 3 to 10, against 8 to 40.
