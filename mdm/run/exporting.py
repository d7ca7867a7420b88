"""Writes a run's export, for mdm or for the library transformers. It holds what the model needs, and nothing else."""

import json
import shutil
from copy import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import yaml

from mdm.config import registry
from mdm.config.building import build_part, hub_models
from mdm.config.identity import without_paths
from mdm.config.resolve import override
from mdm.config.settings import WandbSettings
from mdm.denoiser.loading import OWN_CODE
from mdm.denoiser.pretrained import Pretrained
from mdm.system import UserError, write_atomically
from mdm.system.hub import files_of

from .cards import export_card, model_card
from .experiment import Experiment
from .export import PRETRAINED, save_export
from .folder import RunFolder
from .provenance import model_contents


def write_export(model: Experiment, out: RunFolder, *, include_test_set: bool, include_examples: bool) -> None:
    """Generated test problems are always included, and anything from the user's files only on request."""
    changes = model.layout.task.options_to_export(test_set=include_test_set, examples=include_examples)
    settings = override(model.settings, {"task": changes, "wandb": WandbSettings().model_dump()})
    vocabulary = registry.build_layout(settings.layout, build_part("task", settings.task)).token_ids
    config = without_paths(settings.model_dump(mode="json"))
    with out.written_once(last=out.config.name) as staging:
        new = RunFolder(staging)
        for key, name in hub_models(settings):
            if Path(name).is_dir():
                copy_model(name, None, staging / PRETRAINED / Path(name).name, with_weights=key.startswith("denoiser."))
        contents = model.record["contents"] | model_contents(new.located(settings))
        own = model.metadata()
        own["record"] = model.record | {"source": Path(model.record["source"]).name, "contents": contents}
        own |= {"settings": config, "summary": model.summary, "vocabulary": list(vocabulary)}
        new.save_training_keys(own["seen"].pop("keys").numpy())
        about = {"step": model.step - model.record["steps_before"], "weights": model.weights, "mdm": own}
        save_export(new.export, model.denoiser.state_dict(), about)
        write_atomically(new.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())
        if include_test_set or (model.run_folder.test_set.exists() and not model.data_files):
            model.test_set().save(new.test_set)
        write_atomically(staging / "README.md", export_card(model).encode())


def copy_model(name: str, revision: str | None, folder: Path, *, with_weights: bool) -> None:
    """Copies the files as they are, since an earlier transformers cannot read a tokenizer that this one has saved."""
    folder.mkdir(parents=True, exist_ok=True)
    for file, path in files_of(name, revision, with_weights=with_weights).items():
        if file.endswith("config.json"):  # it may say where it was loaded from
            write_atomically(folder / file, json.dumps(without_paths(json.loads(path.read_bytes())), indent=2).encode())
        else:
            shutil.copyfile(path, folder / file)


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
