"""Writes a run's export. It is made to be given away, so it holds what the model needs and nothing else."""

import json
import shutil
from pathlib import Path

import yaml

from mdm.config import registry
from mdm.config.building import build_part, hub_models
from mdm.config.identity import without_paths
from mdm.config.resolve import override
from mdm.config.settings import WandbSettings
from mdm.run.cards import export_card
from mdm.run.experiment import Experiment
from mdm.run.export import PRETRAINED, save_export
from mdm.run.folder import RunFolder
from mdm.run.provenance import model_contents
from mdm.system.hub import files_of
from mdm.system.storage import write_atomically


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
