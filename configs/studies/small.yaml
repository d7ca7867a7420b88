# Four maskings on sums of 12 digits, in the paper's layout. studies/replication tests three of them on more seeds.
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
