# Does training by confidence lose the long carry chains, on sums of 12 digits? The plan was fixed before these seeds ran.
#
# Recipe: small/addition, unchanged.
# Measure: the share of 500 test sums with a chain of 10 that the last averaged weights solve.
# Counted: the runs that solve 99% of the 1,000 natural test sums by `confidence`. The others are shown apart.
# Test: Wilcoxon's signed-rank test of each masking against `uniform`, paired by seed. It is two-sided, at 5% for the
#   two comparisons together. "No" needs an interval that rules out 5 points.
name: replication
seeds: [1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009, 1010, 1011, 1012, 1013, 1014, 1015]
learned: 0.99
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks: [small/addition]
overrides:
  evaluation.report: false
