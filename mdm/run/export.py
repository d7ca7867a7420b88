"""An export: one set of weights as safetensors, with the config and the test set, and nothing to resume from."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from mdm.system import AnyDict, AnyMapping, UserError, write_atomically

EXPORT_FILE = "model.safetensors"
PRETRAINED = "pretrained"  # the folder for copies of a model and a tokenizer that the run took from this machine


def save_export(path: Path, weights: Mapping[str, Tensor], about: AnyMapping) -> None:
    """The tensors have the denoiser's own names. `about` goes into the file's metadata, as JSON."""
    tensors = {name: value.detach().cpu().clone().contiguous() for name, value in weights.items()}  # none shares memory
    metadata = {"mdm": json.dumps(about), "sha256": _digest(tensors), "format": "pt"}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_export(path: Path) -> tuple[dict[str, Tensor], AnyDict]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["sha256"] == _digest(tensors):
            return tensors, json.loads(metadata["mdm"])
    except (safetensors.SafetensorError, OSError, KeyError, ValueError):
        pass
    raise UserError(f"{path} cannot be loaded: it is cut off or damaged, or `mdm export` did not write it.")


def _digest(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()
