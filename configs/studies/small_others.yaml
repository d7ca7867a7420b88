# Uniform masking against PUMA on mazes and Sudoku, in the paper's layout. The plan was fixed before these seeds ran.
#
# Recipe: small/maze and small/sudoku. A start under uniform masking is followed by as many steps of each masking.
# Measure: the share of 200 test problems of the hardest stratum that the last averaged weights solve.
# Counted: the runs that solve 10% of the natural test problems, and half as many as the best run of their arm.
# Test: Student's t on the differences by seed, two-sided at 5%, since six seeds are too few for a rank test. The paper
#   finds PUMA behind on mazes, where the oracle restores it, and ahead on Sudoku. "No" rules out 5 points.
name: small-others
seeds: [3000, 3001, 3002, 3003, 3004, 3005]
arms:
  start:
    optimizer.final_lr: 2.0e-3
    data: {test_size: 50, stratum_size: 10}
    evaluation.decoders: [confidence]
  uniform: {masking: uniform, init_from: {arm: start}}
  puma: {masking: puma, init_from: {arm: start}}
tasks:
  small/maze: {trainer.max_steps: 2000, data.strata: [17]}
  small/sudoku: {trainer.max_steps: 5000, data.strata: [10]}
overrides:
  data.stratum_size: 200
  evaluation: {decoders: [confidence, oracle], report: false}
