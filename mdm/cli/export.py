"""Write a run's weights as safetensors, with its config and without the optimiser, to share.

  mdm export RUN --out model
  mdm evaluate model

The folder also holds the run's test set and the hashes of its training problems.
"""

import argparse
from typing import Any

from mdm.cli.arguments import add_run
from mdm.system.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")


def run(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    from mdm.api import export

    for key in overrides:
        raise UserError(f"`mdm export` takes no --{key}.")
    export(
        arguments.run,
        arguments.out,
        checkpoint=arguments.checkpoint,
        weights=arguments.weights,
        plugins=arguments.plugin,
    )
