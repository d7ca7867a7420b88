"""From a command's configs and overrides to what training starts with: anew, from other weights, or resumed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mdm.config import registry
from mdm.config.identity import changed_settings
from mdm.config.resolve import Config, override, resolve
from mdm.config.settings import Settings
from mdm.run.checkpoint import load_checkpoint
from mdm.run.folder import RunFolder
from mdm.run.loading import LoadedCheckpoint, StoredRun
from mdm.system.errors import UserError
from mdm.training.setup import TrainingSetup


def setup_to_start(configs: Sequence[Config], overrides: Mapping[str, Any], *, trains: bool = True) -> TrainingSetup:
    if not configs and overrides.get("init_from"):
        configs = [StoredRun.at(overrides["init_from"]).settings.model_dump(mode="json", exclude={"wandb"})]
    settings = resolve(list(map(_without_logging, configs)), overrides)
    if settings.init_from is None:
        return TrainingSetup(settings if trains else _as_it_is(settings))
    source = LoadedCheckpoint(StoredRun.at(settings.init_from))
    setup = TrainingSetup(_with_task_options_of(source.settings, settings))
    setup.start_from(source)
    return setup


def setup_to_resume(
    folder: RunFolder, configs: Sequence[Config], overrides: Mapping[str, Any], extend: int | None
) -> TrainingSetup:
    stored, given = folder.settings(), map(_without_logging, configs)
    settings = _with_task_options_of(
        stored, resolve(list(given) or [stored.model_dump(mode="json")], overrides, stored)
    )
    if changes := changed_settings(stored, settings):
        raise UserError(
            f"The run began with other settings: {changes}. Resume without those changes "
            "(`--resume --out RUN` alone is enough), or start a new run with another --out."
        )
    if settings.only_evaluates:
        raise UserError(f"{folder.path} is a model as it is, and has no weight to train. Use `mdm evaluate`.")
    last = folder.checkpoint_to_resume()
    if extend is not None:
        steps, done = settings.trainer.max_steps, load_checkpoint(last)["global_step"] if last else 0
        if extend < 1:
            raise UserError("--extend must be at least 1.")
        if done < steps:  # or else the same command, given again after an interruption, would extend it twice
            raise UserError(f"{folder.path} has done {done:,} of its {steps:,} steps. Finish it with --resume alone.")
        earlier = [*settings.trainer.extended_from, steps]
        settings = override(settings, {"trainer": {"max_steps": steps + extend, "extended_from": earlier}})
    setup = TrainingSetup(settings)
    if last is None and settings.init_from:
        setup.start_from(LoadedCheckpoint(StoredRun.at(settings.init_from)))
    return setup


def _as_it_is(settings: Settings) -> Settings:
    """A pretrained model that is given only a test file is frozen, and need not have room for the references."""
    if settings.denoiser.name != "pretrained" or settings.data.train_file or not settings.data.test_file:
        return settings
    keys: dict[str, Any] = {"denoiser.frozen": True, "data.validation_size": 0}
    return override(
        settings, keys | ({"task.cut_references": True} if settings.task.options.get("answer_pattern") else {})
    )


def _without_logging(config: Config) -> Config:
    """The config of a stored run, which may be someone else's, does not say where to log."""
    if isinstance(config, Mapping) or Path(config).name != "config.yaml":
        return config
    folder = RunFolder(Path(config).parent)
    is_stored = any(path.exists() for path in (folder.checkpoint("last").parent, folder.export, folder.metrics))
    return folder.settings().model_dump(mode="json", exclude={"wandb"}) if is_stored else config


def _with_task_options_of(earlier: Settings, settings: Settings) -> Settings:
    """What the earlier run's data decided, such as its vocabulary, holds for this one too."""
    task = settings.task
    if task.name != earlier.task.name:
        return settings
    undecided = [name for name in registry.lookup("task", task.name).decided_by_data if task.options[name] is None]
    if task.options.get("examples_file") != earlier.task.options.get("examples_file"):
        undecided = [name for name in undecided if name != "examples"]
    return override(settings, {f"task.{name}": earlier.task.options.get(name) for name in undecided})
