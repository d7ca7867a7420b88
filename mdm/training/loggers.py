"""Where curves go: always metrics.csv, and Weights & Biases on request."""

import csv
import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning.pytorch.loggers import Logger, WandbLogger

from mdm.config.resolve import to_yaml
from mdm.config.settings import Settings
from mdm.data.fitting import keep_rows
from mdm.data.held_out import HeldOut
from mdm.run.experiment import Experiment
from mdm.run.metrics import read_columns_and_rows, read_metrics
from mdm.run.schemas import Results
from mdm.system import AnyDict, RunFailure, say, write_atomically, writing


class RunLog(Logger):
    """Gathers what is logged during a step and its validation into one row of metrics.csv, and of W&B.

    Lightning's CSVLogger would delete the file on a resume.
    """

    name = "lightning"  # a ModelCheckpoint without a folder of its own saves under this name
    version = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns = ["step"]
        self.pending: dict[str, float] = {}
        self.wandb: WandbLogger | None = None

    def begin(self, experiment: Experiment, test_set: HeldOut) -> None:
        """Writes the run's config and test set, and opens its logs at the experiment's step."""
        folder, settings = experiment.run_folder, experiment.settings
        write_atomically(folder.config, to_yaml(keep_rows(settings, folder.test_set.parent)).encode())
        test_set.save(folder.test_set)
        self.columns, rows = read_columns_and_rows(self.path)
        self._rewrite([row for row in rows if row["step"] <= experiment.step])  # later steps will be done again
        if settings.wandb.enabled:
            folder.note_logging()
            self.wandb = start_wandb(settings, folder.path, experiment.record["run_id"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        if self.wandb is not None:
            self.wandb.experiment.finish(exit_code=int(failure is not None))

    def log_results(self, results: Results, others: Sequence[Logger]) -> None:
        rows = results["rows"]
        for logger in others:
            logger.log_metrics(
                {f"test/{row['stratum']}/{row['decoder']}": row["solved"] for row in rows}, results["step"]
            )
            logger.save()
        if self.wandb is not None:
            columns = list(dict.fromkeys(name for row in rows for name in row))
            self.wandb.log_table("test/strata", columns, [[row.get(name) for name in columns] for row in rows])
            self.wandb.experiment.summary.update(
                {f"test/{row['decoder']}/{row['stratum']}": row["solved"] for row in rows}
            )

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning hands on float32 values, whose further digits are noise.
        self.pending |= {name: float(str(np.float32(value))) for name, value in metrics.items() if name != "epoch"}

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def write_row(self, step: int) -> None:
        names = ["step", *self.pending]
        metrics = {name: value for name, value in self.pending.items() if not math.isnan(value)}
        self.pending = {}
        if not metrics:
            return
        row = {"step": step, **metrics}
        if set(names) - set(self.columns):
            self.columns = list(dict.fromkeys([*self.columns, *names]))  # in the order of every other logger
            self._rewrite([*read_metrics(self.path), row])
        else:
            with writing(self.path), self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)
                file.flush()
                os.fsync(file.fileno())  # no checkpoint may reach the disk ahead of its rows
        if self.wandb is not None:
            self.wandb.log_metrics(metrics, step)

    def _rewrite(self, rows: list[AnyDict]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path, text.getvalue().encode())


def start_wandb(settings: Settings, folder: Path, run_id: str) -> WandbLogger:
    """Opens the W&B run of this id, anew or again."""
    import wandb

    try:
        mode = wandb_mode()
        if mode == "offline":
            say(f"W&B is logging offline. To upload: wandb login; wandb sync {folder}/wandb/offline-run-*")
        run = wandb.init(
            id=run_id,
            name=folder.resolve().name,
            project=settings.wandb.project,
            entity=settings.wandb.entity,
            dir=folder,
            config=settings.model_dump(mode="json"),
            allow_val_change=True,
            reinit="create_new",  # a run that the user has open stays theirs
            resume="allow",  # offline too: `wandb sync` then adds this stretch to the last, instead of replacing it
            settings=wandb.Settings(mode=mode, console="off"),  # type: ignore[arg-type]
        )
    except wandb.Error as error:
        raise RunFailure(f"W&B could not start: {error}. Set WANDB_MODE=offline, and go on with --resume.") from error
    run.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(experiment=run)


def wandb_mode() -> str:
    """What wandb's own settings ask for, but offline where going online would prompt for a key."""
    import wandb

    mode = wandb.setup().settings.mode
    if mode in ("online", "run", "shared") and not wandb.login(prompt=False, verify=False):
        return "offline"
    return mode
