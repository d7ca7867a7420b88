"""Writes a run's export. It is made to be given away, so it names no folder and no account."""

import shutil
from pathlib import Path

import yaml

from mdm.config.building import pretrained_parts
from mdm.config.identity import without_paths
from mdm.config.settings import WandbSettings
from mdm.data.held_out import HeldOut
from mdm.denoiser.loading import copy_tokenizer_and_code
from mdm.run.cards import export_card
from mdm.run.checkpoint import RunMetadata, metadata_of
from mdm.run.export import PRETRAINED, save_export
from mdm.run.folder import RunFolder
from mdm.run.loading import LoadedCheckpoint
from mdm.system.storage import write_atomically


def write_export(model: LoadedCheckpoint, out: RunFolder, *, include_test_set: bool) -> None:
    """Generated test problems are always included, and those from the user's files only on request."""
    settings = model.settings.model_copy(update={"wandb": WandbSettings()})
    record: RunMetadata = model.record | {"source": Path(model.record["source"]).name}
    own = metadata_of(settings, model.layout, record, {"is_complete": model.seen.is_complete}, None)
    own["settings"] = config = without_paths(settings.model_dump(mode="json"))
    test_set = HeldOut.load(model.folder.test_set) if model.folder.test_set.exists() else None
    with out.written_once(last=out.config.name) as staging:
        new = RunFolder(staging)
        save_export(new.export, model.denoiser.state_dict(), {"step": model.step, "weights": model.weights, "mdm": own})
        write_atomically(new.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())
        new.save_training_keys(model.seen.keys)
        if test_set is not None and (include_test_set or test_set.source == "generated"):
            test_set.save(new.test_set)
        for folder in filter(Path.is_absolute, map(Path, set(pretrained_parts(model.settings).values()))):
            shutil.copytree(folder, staging / PRETRAINED / folder.name, ignore=_all_but_a_model)
            copy_tokenizer_and_code(str(folder), None, staging / PRETRAINED / folder.name)
        write_atomically(staging / "README.md", export_card(model).encode())


def _all_but_a_model(folder: str, names: list[str]) -> list[str]:
    """The user may keep other files in a model's folder."""
    ours = ("config.json", "token*", "special_tokens*", "added_tokens*", "vocab*", "merges.txt", "*.model", "*.jinja")
    weights = ("model*.safetensors*", "pytorch_model*")
    return [name for name in names if not any(map(Path(name).match, (*ours, *weights)))]
