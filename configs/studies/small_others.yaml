# The paper's layout for two more tasks. docs/results.md has the plan, which was fixed before these seeds ran.
name: small-others
seeds: [0, 1, 2]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks: [small/sudoku, small/maze]
overrides:
  evaluation.report: false
