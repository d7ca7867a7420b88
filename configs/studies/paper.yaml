# The study of "The Confidence Shortcut": 45 runs of up to 300,000 steps. It needs GPUs.
# The paper trains Countdown and Sudoku on files; docs/paper.md says how to pass them.
name: paper
seeds: [41, 42, 43]
arms:
  uniform: {masking: uniform}
  papl: {masking: papl}
  puma: {masking: puma}
tasks: [paper/addition, paper/maze, paper/listops, paper/countdown, paper/sudoku]
slurm: {gpus_per_node: 1, cpus_per_task: 4, time: 1440}
