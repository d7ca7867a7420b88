# `make paper`: one seed of the paper's three maskings. studies/small has the seeds that it takes to decide.
name: paper
seeds: [0]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks: [small/addition]
overrides:
  evaluation.report: false
