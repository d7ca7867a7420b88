# The set-up of "The Confidence Shortcut" for mazes, at a size for one CPU core. studies/small_others uses it.
preset: small/maze
task: {name: maze, size: 5, paper_tests: true}
layout: paper
denoiser: {name: transformer, layers: 3, heads: 4, width: 64, qk_norm: true, tie_embeddings: true,
           expansion: 3, bias: true, mask_logit: true}
masking: uniform
masking_options:
  papl: {alpha: 5}
  puma: {k_start: 3, k_end: 10, k_increment: 1}
data: {batch_size: 16, train_size: 20000, validation_size: 32, test_size: 100, stratum_size: 60, strata: [0, 17]}
optimizer: {name: muon, muon_lr: 0.005, lr: 2.0e-3, final_lr: 2.0e-4, warmup_steps: 100, weight_decay: 0.05, ema_decay: 0.99}
trainer: {max_steps: 3000, val_check_interval: 1000, fillers: each, select_by: step}
evaluation:
  decoders: [confidence, oracle, repair]
  validation_decoders: [confidence]
  decoder_options:
    confidence: {score: rounded_probability}
    oracle: {ties: position}
    repair: {score: rounded_probability}
  differences:
    - The mazes have 5 rooms a side, against 10, and the model has a width of 64, against 192.
    - It trains with Muon on batches of 16, for a few thousand steps, against 50,000 steps of 256 with AdamW.
    - PUMA's K rises from 3 to 10, against 10 to 40.
