"""Score a run by decoder and stratum.

  mdm evaluate RUN
  mdm evaluate RUN --checkpoint all
  mdm evaluate RUN --data puzzles.csv --skip-invalid
  mdm evaluate RUN --decoders confidence confidence:score=margin,per_pass=4 oracle

The decoders are confidence, oracle, random, left_to_right, repair, remask, checked, revise, deduce, entropy_bound,
remdm, p2, mgdm, info_gain and prism. docs/methods.md explains them, and a wrong option is answered with the right ones.
"""

import argparse

from mdm.config.settings import EVALUATION_KEYS
from mdm.system import AnyDict, is_first_process, stdout

from .arguments import add_run, add_skip_invalid, describe_keys, given, picked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--data", metavar="FILE", help="your own problems, instead of the run's test set")
    add("--decoders", nargs="+", metavar="D", help="NAME or NAME:OPTION=VALUE,... (default: confidence oracle random)")
    add("--out", metavar="DIR", help="default: RUN/eval, or RUN/eval-NAME for a file")
    add_skip_invalid(parser)
    parser.epilog = describe_keys(*EVALUATION_KEYS)


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.api.evaluating import evaluate
    from mdm.report.terminal import results_table

    results = evaluate(
        arguments.run,
        overrides=given(data__skip_invalid=arguments.skip_invalid) | overrides,
        **picked(arguments, "data", "decoders", "checkpoint", "weights", "out"),
    )
    if is_first_process():
        stdout.print(results_table(results))
