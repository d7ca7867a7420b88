"""Checkpoints: tensors and plain values only, so that opening one never runs code.

The format is the project's own, not Lightning's loop state, so it does not depend on Lightning's
version or on the number of devices.
"""

import io
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor

from mdm.system.errors import UserError
from mdm.system.storage import check_format, write_atomically

FORMAT = 1


class Record(TypedDict):
    """What is settled when a run begins."""

    run_id: str
    vocabulary: list[str]
    source: str  # "generated", or the training file
    size: int  # training problems
    skipped: int  # invalid problems in the training file
    digest: str  # of the training problems
    tiers: dict[str, Any] | None
    solver_supervised: NotRequired[bool]  # whether the masking reads the oracle's order


class Effort(TypedDict):
    """What training has spent so far, and on what."""

    passes: int  # forward passes of the global batch
    seconds: float  # with validation and saving
    strata: list[str]
    coverage: Tensor  # (2, strata, 2): the sums of `Coverage`, up to the last row of metrics.csv and since then


class Checkpoint(TypedDict):
    format: int
    record: Record
    step: int  # optimiser steps done
    weights: dict[str, Tensor]
    ema: dict[str, Tensor] | None
    optimizer: dict[str, Any]
    masking: dict[str, Tensor]  # one row for each of the global batch
    best_score: float | None
    pending_loss: float  # summed over the steps since the last row of metrics.csv
    hardware: dict[str, Any]  # whatever changes rounding or dropout
    effort: NotRequired[Effort]


def save_checkpoint(checkpoint: Checkpoint, paths: list[Path]) -> None:
    buffer = io.BytesIO()  # torch would report a full disk as a fault of its own
    torch.save(checkpoint, buffer)
    for path in paths:
        write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler and the zip reader raise all manner of things
        others = sorted(other.name for other in path.parent.glob("*.ckpt") if other != path)
        remedy = f" Use another ({', '.join(others)}): pass --checkpoint, or to resume copy it over." if others else ""
        raise UserError(
            f"{path} cannot be loaded: it is cut off, damaged, or holds more than tensors and plain values.{remedy}"
        ) from error
    check_format(checkpoint, FORMAT, path)
    if missing := sorted(Checkpoint.__required_keys__ - checkpoint.keys()):
        raise UserError(f"{path} is not a checkpoint of mdm: it lacks {', '.join(missing)}.")
    return checkpoint
