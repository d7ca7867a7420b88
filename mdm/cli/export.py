"""Write a run's weights as safetensors, with its config and without the optimiser, to share.

  mdm export RUN --out model
  mdm evaluate model
  mdm export RUN --format transformers --out model

In the default format the folder also holds the hashes of the run's training problems,
and its test problems if they were generated.
"""

import argparse
from pathlib import Path

from mdm.system import AnyDict

from .arguments import add_run, picked, refuse_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", metavar="DIR", help="a new or empty folder (default: RUN-FORMAT, beside the run)")
    parser.add_argument(
        "--format",
        choices=("mdm", "transformers", "adapter"),
        default="mdm",
        help="for a pretrained denoiser: the folder that transformers opens, with any LoRA merged; or the LoRA alone",
    )
    parser.add_argument("--include-test-set", action="store_true", help="add test problems from your own files too")
    parser.add_argument("--include-examples", action="store_true", help="add the examples of few-shot prompts")


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.api.evaluating import export

    refuse_overrides(arguments, overrides, "denoiser.model", "task.tokens")
    export(
        arguments.run,
        arguments.out or f"{Path(arguments.run).resolve()}-{arguments.format}",
        overrides=overrides or None,
        **picked(arguments, "checkpoint", "weights", "format", "include_test_set", "include_examples"),
    )
