"""Checkpoints: Lightning's own, with one more key, `mdm`.

They hold only tensors and plain values, and no path to a class, so opening one never runs code.
"""

import io
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor

from mdm.system import AnyDict, UserError, check_format, is_intact_zip, write_atomically

from .export import load_export
from .migrations import from_format_1, from_format_2
from .provenance import Provenance
from .schemas import TrainingSummary, Weights

FORMAT = 3
PREFIXES: dict[Weights, str] = {"raw": "denoiser.", "ema": "ema."}  # of the keys of `state_dict`


class TrainingCost(TypedDict):
    """What training has spent so far, and on what."""

    passes: int  # forward passes of the global batch
    seconds: float  # with validation and saving
    strata: list[str]
    coverage: Tensor  # (2, strata, 2): the sums of `Coverage`, up to the last logged step and since then


class TrainingProgress(TypedDict):
    """What a resume needs, beside the weights and the optimiser."""

    masking: dict[str, Tensor]  # one row for each of the global batch
    pending_loss: float  # summed over the steps since the last logged one
    pending_steps: int
    pending_figures: dict[str, float]  # the same sums, of what the masking logs
    hardware: AnyDict  # whatever changes rounding or dropout
    cost: TrainingCost | None


class MdmMetadata(TypedDict):
    format: int
    settings: AnyDict | None  # None only for a checkpoint of format 1 that has lost its run
    vocabulary: list[str]
    record: Provenance
    training: TrainingProgress | None  # None if it was not saved by `fit`
    seen: AnyDict  # the problems that these weights were trained on; empty if only the run's folder knows them
    summary: NotRequired[TrainingSummary | None]  # in an export, which has no `training`
    best_score: NotRequired[float | None]  # in a run folder: that of best.ckpt


class Checkpoint(TypedDict):
    """The keys that mdm reads. Lightning keeps more."""

    global_step: int
    state_dict: dict[str, Tensor]
    mdm: MdmMetadata


def weights_of(checkpoint: Checkpoint, which: Weights) -> dict[str, Tensor]:
    """A denoiser's state; empty if the checkpoint has no such weights."""
    prefix = PREFIXES[which]
    return {
        key.removeprefix(prefix): value for key, value in checkpoint["state_dict"].items() if key.startswith(prefix)
    }


def save_checkpoint(checkpoint: AnyDict, paths: Sequence[Path]) -> None:
    buffer = io.BytesIO()  # torch would report a full disk as a fault of its own
    torch.save(checkpoint, buffer)
    buffer.seek(0)
    if classes := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise UserError(
            f"A checkpoint may hold only tensors and plain values, and this one would hold {', '.join(classes)}. "
            "Look at the `state_dict` of your callbacks and plug-ins."
        )
    for path in paths:
        write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path, *, is_checked: bool = False) -> Checkpoint:
    """In today's format, whichever it was written in. A weight is read from the file only when it is used.

    `is_checked` spares reading the whole file for its checksums, if another call or process has just done so.
    """
    if not path.is_file():
        raise UserError(f"There is no checkpoint {path}.")
    if path.suffix == ".safetensors":
        weights, about = load_export(path)
        state = {PREFIXES[about["weights"]] + name: value for name, value in weights.items()}
        return upgraded({"global_step": about["step"], "state_dict": state, "mdm": about["mdm"]}, path)
    if not (is_checked or is_intact_zip(path)):
        raise _unloadable(path, "it is cut off or damaged")
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # the unpickler raises all manner of things
        raise _unloadable(path, "it is no checkpoint, or holds more than tensors and plain values") from error
    checkpoint = upgraded(stored, path)
    checkpoint["mdm"] = deepcopy(checkpoint["mdm"])  # callers keep this part, and the file may change
    return checkpoint


def upgraded(stored: Any, path: Path) -> Checkpoint:
    check_format(stored.get("mdm", stored) if isinstance(stored, dict) else stored, FORMAT, path)
    try:
        checkpoint = stored if "mdm" in stored else from_format_1(stored, path)
        if checkpoint["mdm"]["format"] == 2:
            from_format_2(checkpoint["mdm"])
    except KeyError as error:
        raise UserError(f"{path} is not a checkpoint of mdm: it lacks {error.args[0]}.") from None
    missing = (Checkpoint.__required_keys__ - checkpoint.keys()) | (
        MdmMetadata.__required_keys__ - checkpoint["mdm"].keys()
    )
    if missing:
        raise UserError(f"{path} is not a checkpoint of mdm: it lacks {', '.join(sorted(missing))}.")
    return checkpoint  # type: ignore[return-value]


def _unloadable(path: Path, cause: str) -> UserError:
    others = sorted(other for other in path.parent.glob("*.ckpt") if other != path)
    good = ", ".join(other.name for other in others if is_intact_zip(other))
    remedy = " No other checkpoint there is intact." if others else ""
    if good:
        remedy = f" Still good: {good}. Pass one as --checkpoint, or to resume copy it over."
    return UserError(f"{path} cannot be loaded: {cause}.{remedy}")
