"""Whether a run may go on under the given settings, and whether it will then be exact."""

from typing import Any

from mdm.console import warn
from mdm.errors import UserError
from mdm.run.checkpoint import Checkpoint, Record
from mdm.run.config import flatten
from mdm.settings import Settings

# These leave the experiment as it is. The training file may move, because its problems are compared.
_FREE = (
    "evaluation.decoders",
    "evaluation.batch_size",
    "evaluation.selective_reveal",
    "wandb.",
    "masking_options.",
    "data.train_file",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
    "trainer.compile",
    "trainer.accumulate_grad_batches",
    "trainer.save_interval",
    "trainer.snapshot_interval",
    "trainer.enable_progress_bar",
)


def check_settings(stored: Settings, given: Settings) -> None:
    before, now = (
        {key: value for key, value in flatten(settings.model_dump()).items() if not key.startswith(_FREE)}
        for settings in (stored, given)
    )
    if changes := _differences(before, now):
        raise UserError(
            f"The run began with other settings: {changes}. Resume without those changes "
            "(`--resume --out RUN` alone is enough), or start a new run with another --out."
        )


def check_checkpoint(checkpoint: Checkpoint, record: Record, hardware: dict[str, Any]) -> None:
    if (checkpoint["record"]["digest"], checkpoint["record"]["vocabulary"]) != (record["digest"], record["vocabulary"]):
        raise UserError(
            "The training problems are not those that the run began with: the training file or the task's "
            "code has changed. Put it back, or start a new run with another --out."
        )
    if changes := _differences(checkpoint["hardware"], hardware):
        warn(f"Resuming, but the run is no longer exact: {changes}. Data and masks stay; rounding and dropout differ.")


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    keys = [key for key in before | now if before.get(key) != now.get(key)]
    return "; ".join(f"{key} was {before.get(key)} and is now {now.get(key)}" for key in keys)
