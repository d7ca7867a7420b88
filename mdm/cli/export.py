"""Write a run's weights as safetensors, with its config and without the optimiser, to share.

  mdm export RUN --out model
  mdm evaluate model

The folder also holds the hashes of the run's training problems, and its test problems if they were generated.
"""

import argparse
from typing import Any

from mdm.cli.arguments import add_run
from mdm.system.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--include-test-set", action="store_true", help="add test problems from your own files too")


def run(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    from mdm.api import export

    for key in overrides:
        raise UserError(f"`mdm export` takes no --{key}.")
    export(
        arguments.run,
        arguments.out,
        checkpoint=arguments.checkpoint,
        weights=arguments.weights,
        include_test_set=arguments.include_test_set,
        plugins=arguments.plugin,
    )
