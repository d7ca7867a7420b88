"""Whether a run may go on under the given settings, and whether it will then be exact."""

from typing import Any

from mdm.config.resolve import flatten
from mdm.config.settings import Settings
from mdm.run.checkpoint import Checkpoint, Record, load_checkpoint
from mdm.run.folder import RunFolder
from mdm.system.console import warn
from mdm.system.errors import UserError

# These leave the experiment as it is. The training file may move, because its problems are compared.
_FREE = (
    "evaluation.decoders",
    "evaluation.batch_size",
    "evaluation.selective_reveal",
    "evaluation.diagnose",
    "evaluation.report",
    "wandb.",
    "masking_options.",
    "data.train_file",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
    "trainer.compile",
    "trainer.cuda_graphs",
    "trainer.accumulate_grad_batches",
    "trainer.save_interval",
    "trainer.snapshot_interval",
    "trainer.enable_progress_bar",
)


def changed_settings(stored: Settings, given: Settings) -> str:
    """The differences that make another experiment, in words; empty if there are none."""
    before, now = (
        {key: value for key, value in flatten(settings.model_dump()).items() if not key.startswith(_FREE)}
        for settings in (stored, given)
    )
    return _differences(before, now)


def check_settings(stored: Settings, given: Settings) -> None:
    if changes := changed_settings(stored, given):
        raise UserError(
            f"The run began with other settings: {changes}. Resume without those changes "
            "(`--resume --out RUN` alone is enough), or start a new run with another --out."
        )


def checkpoint_to_resume(folder: RunFolder) -> Checkpoint | None:
    """last.ckpt, or None if there is no progress that starting from step 0 would destroy."""
    last = folder.checkpoint("last")
    if last.exists():
        return load_checkpoint(last)
    others = sorted(path.name for path in last.parent.glob("*.ckpt"))
    if others or (folder.metrics.exists() and folder.metrics.read_bytes().count(b"\n") > 1):
        remedy = f"Copy {' or '.join(others)} to that name" if others else "Start a new run with another --out"
        raise UserError(f"There is no {last} to resume from. {remedy}.")
    return None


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
