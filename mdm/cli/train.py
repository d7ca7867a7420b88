"""Train a model, then evaluate it.

  mdm train --config addition
  mdm train --config sudoku --masking puma --masking.k_end 20 --seed 1 --out runs/puma
  mdm train --config paper/addition --trainer.devices 4 --wandb
  mdm train --config text --config autoregressive --data.train_file pairs.csv
  mdm train --resume --out runs/puma

The task, the denoiser and the masking have options of their own, set as --task.digits 8.
--print-config lists them for the ones that are chosen.
"""

import argparse

from mdm.system import AnyDict, is_first_process, stdout

from .arguments import add_skip_invalid, count, describe_keys, given, picked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        action="append",
        default=[],
        metavar="NAME_OR_FILE",
        help="a preset, such as addition, strong/sudoku or paper/maze (docs/runs.md has all), or a YAML file; "
        "of several, the later overrides, and flags override all",
    )
    add("--masking", metavar="M", help="uniform (the default), papl, puma, self_taught, or another of docs/methods.md")
    add("--seed", metavar="N", help="of the weights, the training problems and the masks (default: 0)")
    add("--out", metavar="RUN", help="the run folder, never overwritten (default: a new one under runs/)")
    add("--resume", action="store_true", help="go on from the last checkpoint in --out")
    add("--extend", type=count, metavar="STEPS", help="with --resume: train a finished run for this many more")
    add("--init-from", metavar="RUN", help="start from the weights of a run, a checkpoint or an export")
    add("--task", metavar="T", help="another task than the config's")
    add("--layout", metavar="L", help="sequence, rotary, relative, inplace, or another of the task's")
    add("--denoiser", metavar="D", help="transformer, looped, candidates, causal, pretrained, or a plug-in's")
    add("--wandb", action="store_true", help="log to Weights & Biases as well as to metrics.csv")
    add("--skip-training", action="store_true", help="save and evaluate the weights that training would start from")
    add("--skip-evaluation", action="store_true", help="stop after training")
    add_skip_invalid(parser)
    add("--print-config", action="store_true", help="print the complete config, and stop")
    parser.epilog = describe_keys("")


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    names = picked(arguments, "task", "layout", "denoiser", "masking", "seed", "init_from")
    overrides = given(**names, wandb__enabled=arguments.wandb, data__skip_invalid=arguments.skip_invalid) | overrides
    if arguments.print_config:
        _print_config(arguments, overrides)
        return

    from mdm.api.training import train
    from mdm.report.terminal import results_table

    trained = train(
        arguments.config,
        overrides=overrides,
        **picked(arguments, "out", "resume", "skip_evaluation", "extend", "skip_training"),
    )
    if not arguments.skip_evaluation and is_first_process():
        stdout.print(results_table(trained.results()))


def _print_config(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    import inspect
    import textwrap

    from mdm.config import registry
    from mdm.config.resolve import COMPONENTS, resolve, to_yaml

    settings = resolve(arguments.config, overrides)
    text = to_yaml(settings)
    for kind in COMPONENTS:
        about = inspect.getdoc(registry.lookup(kind, getattr(settings, kind).name)) or ""
        text = text.replace(f"\n{kind}:\n", f"\n{textwrap.indent(about, '# ', lambda _: True)}\n{kind}:\n", 1)
    print(text, end="")
