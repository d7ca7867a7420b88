"""Writes a fine-tuned pretrained model as a folder that the library transformers opens by itself."""

from copy import copy
from pathlib import Path
from typing import Any

import safetensors.torch

from mdm.denoiser.loading import OWN_CODE
from mdm.denoiser.pretrained import Pretrained
from mdm.run.cards import model_card
from mdm.run.experiment import Experiment
from mdm.run.exporting import copy_model
from mdm.run.folder import RunFolder
from mdm.system.errors import UserError
from mdm.system.storage import write_atomically


def write_for_transformers(model: Experiment, out: RunFolder, *, as_adapter: bool) -> None:
    """Merging the adapters changes the model's denoiser."""
    denoiser, options = model.denoiser, model.settings.denoiser.options
    if not isinstance(denoiser, Pretrained):
        raise UserError(
            f"--format transformers is for the denoiser pretrained, and this run has {model.settings.denoiser.name}. "
            "Leave --format out."
        )
    if as_adapter and not hasattr(denoiser.network, "peft_config"):
        raise UserError("This run trained no adapters. Use --format transformers.")
    name, revision = options["model"], options.get("revision")
    with out.written_once(last="README.md") as staging:
        copy_model(name, revision, staging, with_weights=False)
        (staging / "config.json").unlink()
        if as_adapter:
            _save_adapter(denoiser.network, name, revision, staging)
        else:
            _save_whole(denoiser.network, staging, has_own_code=denoiser.convention in OWN_CODE)
        write_atomically(staging / "README.md", model_card(model, denoiser, as_adapter=as_adapter).encode())


def _save_adapter(network: Any, base: str, revision: str | None, folder: Path) -> None:
    import peft

    config = copy(network.peft_config["default"])
    config.base_model_name_or_path, config.revision = Path(base).name if Path(base).is_dir() else base, revision
    config.inference_mode = True
    config.save_pretrained(folder)
    weights = peft.get_peft_model_state_dict(network, save_embedding_layers=False)
    named = {f"base_model.model.{name}": weight.contiguous() for name, weight in weights.items()}
    safetensors.torch.save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})


def _save_whole(network: Any, folder: Path, *, has_own_code: bool) -> None:
    for name, layer in list(network.named_modules()):
        if hasattr(layer, "lora_A"):
            layer.merge()
            network.set_submodule(name, layer.get_base_layer())
    network.config.dtype = network.dtype
    if has_own_code:  # written for another version of the library, whose `save_pretrained` it no longer fits
        network.config.save_pretrained(folder)
        safetensors.torch.save_model(network, str(folder / "model.safetensors"), {"format": "pt"})
    else:
        network.save_pretrained(folder)
