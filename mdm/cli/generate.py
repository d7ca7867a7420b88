"""Print new, distinct problems as JSON lines, which --data and --data.train_file read.

mdm generate sudoku --count 100 --stratum 10-49 > hard.jsonl
mdm generate addition --count 1000 --task.digits 8 --split test
"""

import argparse
import sys
from itertools import islice

from mdm.system import AnyDict, UserError, progress, unknown

from .arguments import add_task, count, print_problem, task_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_task(parser)
    add = parser.add_argument
    add("--count", type=count, required=True, metavar="N", help="how many")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same problems (default: 0)")
    add("--stratum", metavar="S", help="a stratum's label or lower edge (default: the natural distribution)")
    add("--split", choices=["validation", "test"], help="only problems that no run on generated data trains on")


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.data.splits import draw

    if arguments.count < 1 or arguments.seed < 0:
        raise UserError("--count must be at least 1." if arguments.count < 1 else "--seed must be at least 0.")
    if arguments.count > 10**9:
        raise UserError("--count is beyond the limit of 1,000,000,000.")
    task = task_from(arguments, overrides)
    strata = task.strata()
    choices = {name: stratum for stratum in strata for name in (f"{stratum.low:g}", stratum.label)}
    if arguments.stratum not in (None, "natural", *choices):
        raise unknown("stratum", arguments.stratum, ["natural", *(stratum.label for stratum in strata)])
    problems = draw(task, arguments.seed, arguments.split, choices.get(arguments.stratum))
    done = 0
    with progress("Generating", arguments.count, show=not sys.stdout.isatty()) as update:
        for done, problem in enumerate(islice(problems, arguments.count), 1):
            print_problem(problem, strata)
            update(done)
    if done < arguments.count:
        raise UserError(f"Only {done:,} distinct problems could be found. Lower --count, or make the task larger.")
