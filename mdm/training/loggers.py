"""Where curves go: always metrics.csv, and Weights & Biases on request."""

import csv
import io
import math
import netrc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np
from lightning.pytorch.loggers import Logger, WandbLogger

from mdm.config.settings import Settings
from mdm.run.schemas import Results
from mdm.system.console import say
from mdm.system.errors import RunFailure
from mdm.system.storage import write_atomically, writing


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

    def cut_back_to(self, step: int) -> None:
        """Later rows are from steps that will be done again."""
        self._rewrite([row for row in self._rows() if int(row["step"]) <= step])

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning hands on float32 values, whose further digits are noise.
        self.pending |= {name: float(str(np.float32(value))) for name, value in metrics.items() if name != "epoch"}

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def write_row(self, step: int) -> None:
        metrics = {name: value for name, value in self.pending.items() if not math.isnan(value)}
        self.pending = {}
        if not metrics:
            return
        row = {"step": step, **metrics}
        if row.keys() - set(self.columns):
            self._rewrite([*self._rows(), row])
        else:
            with writing(self.path), self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)
                file.flush()
                os.fsync(file.fileno())  # no checkpoint may reach the disk ahead of its rows
        if self.wandb is not None:
            self.wandb.log_metrics(metrics, step)

    def _rows(self) -> list[dict[str, Any]]:
        text = self.path.read_text(encoding="utf-8-sig") if self.path.exists() else ""
        return list(csv.DictReader(text.split("\n")[:-1]))  # a kill may have left half a line at the end

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path, text.getvalue().encode())


def start_wandb(settings: Settings, folder: Path, run_id: str) -> WandbLogger:
    """Opens the W&B run of this id, anew or again."""
    import wandb

    mode = wandb_mode()
    if mode == "offline":
        say(f"W&B is logging offline. To upload: wandb login; wandb sync {folder}/wandb/offline-run-*")
    try:
        run = wandb.init(
            id=run_id,
            name=folder.resolve().name,
            project=settings.wandb.project,
            entity=settings.wandb.entity,
            dir=folder,
            config=settings.model_dump(mode="json"),
            allow_val_change=True,
            resume="allow" if mode == "online" else None,
            settings=wandb.Settings(mode=mode, console="off"),  # type: ignore[arg-type]
        )
    except wandb.Error as error:
        raise RunFailure(f"W&B could not start: {error}. Set WANDB_MODE=offline, and go on with --resume.") from error
    run.define_metric("*", step_metric="trainer/global_step")
    return WandbLogger(experiment=run)


def log_results(logger: WandbLogger, results: Results) -> None:
    rows = results["rows"]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    logger.log_table("test/strata", columns=columns, data=[[row.get(name) for name in columns] for row in rows])
    logger.experiment.summary.update({f"test/{row['decoder']}/{row['stratum']}": row["solved"] for row in rows})


def wandb_mode() -> str:
    """What the environment asks for, but offline where going online would prompt for a key."""
    mode = os.environ.get("WANDB_MODE", "online")
    return "offline" if mode == "online" and not _has_wandb_key() else mode


def _has_wandb_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
