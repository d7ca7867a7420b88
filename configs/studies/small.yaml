# The paper's finding on a laptop. docs/results.md has the plan, which was fixed before these seeds ran, and the results.
name: small
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
  puma-mixed: {masking: {name: puma, uniform_share: 0.25}}
tasks: [small/addition]
overrides:
  evaluation.report: false
