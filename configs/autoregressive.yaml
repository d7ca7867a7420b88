# The autoregressive baseline. It goes after a preset: mdm train --config text --config autoregressive ...
layout: sequence
denoiser: causal
masking: next_token
evaluation:
  decoders: [left_to_right]
  validation_decoders: [left_to_right]
  diagnose: false  # the model has one order, so there is no oracle to set it against
