"""Train and evaluate tasks × arms × seeds, then write one report.

  mdm study --config studies/demo
  mdm study --config mine.yaml --out runs/mine --seeds 0 1 2 3 4 --trainer.max_steps 500
  mdm study --config studies/paper --slurm --slurm.partition gpu

Run the same command again to go on: finished runs are skipped, and the others resumed. A config key
given as a flag applies to every run. docs/studies.md describes a study's file.
"""

import argparse
from pathlib import Path

from mdm.system import AnyDict, UserError, stdout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--config",
        required=True,
        metavar="NAME_OR_FILE",
        help="a shipped study, such as studies/demo or studies/digits32, or a YAML file",
    )
    add("--out", type=Path, metavar="DIR", help="default: runs/study-NAME")
    add("--seeds", nargs="+", metavar="N", help="instead of the study's own")
    add("--jobs", type=int, metavar="N", help="runs at one time (default: one for each GPU, or for each core)")
    add("--gpus", type=int, nargs="+", metavar="N", help="use only these of the visible GPUs, counted from 0")
    add("--slurm", action="store_true", help="submit a job array, and wait; --slurm.KEY VALUE sets its parameters")
    add("--dry-run", action="store_true", help="list the runs and their states, and stop")


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.report.terminal import findings_text
    from mdm.study.running import Machines, plan, run_and_report

    slurm = {}
    for key in [key for key in overrides if key.startswith("slurm.")]:
        if not arguments.slurm:
            raise UserError(f"--{key} has no effect without --slurm.")
        value = overrides.pop(key)
        slurm[key.removeprefix("slurm.")] = int(value) if str(value).isdecimal() else value
    study, jobs, folder = plan(arguments.config, arguments.out, arguments.seeds, overrides, arguments.slurm and slurm)
    if arguments.dry_run:
        for job in jobs:
            print(f"{folder.state(job):9}{job.settings.trainer.max_steps:>8,} steps  {folder.run(job).path}")
        return
    run_and_report(
        study,
        jobs,
        folder,
        Machines(arguments.jobs, arguments.slurm, arguments.gpus),
        plugins=[Path(plugin).absolute() for plugin in arguments.plugin],
        show=lambda sections: stdout.print(findings_text(sections)),
    )
