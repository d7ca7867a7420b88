"""Makes the `Experiment` that training starts with: anew, from other weights, or resumed.

It imports no Lightning, which takes seconds, so a mistake in the settings is found before that.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mdm.config import registry
from mdm.config.building import build_part, is_frozen
from mdm.config.resolve import Config, override, resolve
from mdm.config.settings import Settings
from mdm.data.cache import remembered_digest
from mdm.data.fitting import fitted_to_data, fitted_to_evaluation
from mdm.data.sets import check_data
from mdm.data.training_set import check_batch_size
from mdm.system import AnyMapping, UserError, say
from mdm.system.cluster import hardware

from .checkpoint import load_checkpoint
from .experiment import Experiment
from .folder import RunFolder
from .loading import load_experiment, locate, settings_of
from .provenance import compare, data_contents, inherited, model_contents


def build_experiment(settings: Settings, *, has_begun: bool = False) -> Experiment:
    """Builds and checks all that the settings name. One that `has_begun` gets its weights from its last checkpoint."""
    source = load_experiment(settings.init_from) if settings.init_from and not has_begun else None
    settings = fitted_to_data(_with_task_options_of(source.settings, settings) if source else settings)
    experiment = Experiment.of(settings)
    experiment.train_under(build_part("masking", settings.masking))
    check_data(settings.data, experiment.layout, trains=not is_frozen(settings.denoiser))
    experiment.methods.for_validation()
    experiment.methods.for_test()
    experiment.record["contents"] = data_contents(settings) | model_contents(settings)
    if source:
        _start_from(source, experiment)
        experiment.record["contents"]["init_from"] = remembered_digest(Path(str(source.checkpoint)))[:16]
    return experiment


def check_hardware(experiment: Experiment) -> None:
    """Checks the Trainer that the settings describe."""
    trainer = experiment.settings.trainer
    processes, parts = hardware(trainer)[1] * trainer.num_nodes, trainer.accumulate_grad_batches
    check_batch_size(experiment.settings.data.batch_size, processes * parts)
    experiment.check_trainer(processes, parts, trainer.precision, processes > 1 and trainer.strategy == "fsdp")


def settings_to_start(configs: Sequence[Config], overrides: AnyMapping, *, trains: bool = True) -> Settings:
    if not configs and overrides.get("init_from"):
        configs = [stored_settings(overrides["init_from"]).model_dump(mode="json", exclude={"wandb"})]
    settings = resolve(list(map(_without_logging, configs)), overrides)
    option, data = registry.lookup("denoiser", settings.denoiser.name).freezing_option, settings.data
    if option and not (trains or settings.init_from or data.train_file) and data.test_file:
        settings = override(settings, {f"denoiser.{option}": True, "data.validation_size": 0})  # it is scored as it is
    if not is_frozen(settings.denoiser):
        return settings
    if trains:
        raise UserError(f"With --denoiser.{option} there is no weight to train. Add --skip-training.")
    if data.train_file or not data.test_file:
        raise UserError("A frozen model takes a --data.test_file, and no --data.train_file.")
    return fitted_to_evaluation(settings, None)


def stored_settings(source: str | Path) -> Settings:
    """Those that a run, a checkpoint or an export was trained with."""
    folder, path = locate(Path(source))
    return folder.located(settings_of(load_checkpoint(path), path))


def experiment_to_resume(
    folder: RunFolder, configs: Sequence[Config], overrides: AnyMapping, extend: int | None
) -> Experiment:
    """Without configs, the folder's config.yaml says what is wanted. The checkpoint says what was begun."""
    written, last = folder.settings(), folder.checkpoint_to_resume()
    stored = load_checkpoint(last) if last else None
    settings = resolve(list(map(_without_logging, configs)) or [written.model_dump(mode="json")], overrides)
    settings = _with_task_options_of(written, settings)
    if is_frozen(settings.denoiser):
        raise UserError(f"{folder.path} is a model as it is, and has no weight to train. Use `mdm evaluate`.")
    began, contents = (
        (settings_of(stored, folder.path), stored["mdm"]["record"]["contents"]) if stored else (written, {})
    )
    if written.trainer.extended_from == [*began.trainer.extended_from, began.trainer.max_steps]:
        began = _extended(began, written.trainer.max_steps - began.trainer.max_steps)  # and stopped before any save
    changes = compare(folder.path, (began, contents), (settings, model_contents(settings)))
    if extend is not None:
        steps, done = settings.trainer.max_steps, stored["global_step"] if stored else 0
        if extend < 1:
            raise UserError("--extend must be at least 1.")
        if done < steps:  # or else the same command, given again after an interruption, would extend it twice
            raise UserError(f"{folder.path} has done {done:,} of its {steps:,} steps. Finish it with --resume alone.")
        settings = _extended(settings, extend)
    experiment = build_experiment(settings, has_begun=stored is not None)
    if stored and not stored["mdm"]["training"]:  # it was saved untrained, so there is no optimiser to go on with
        _start_from(load_experiment(last), experiment)
    else:
        experiment.checkpoint = last
    experiment.record["changes"] = [*experiment.record["changes"], *changes]
    return experiment


def _extended(settings: Settings, more: int) -> Settings:
    steps = settings.trainer.max_steps
    lengths = {"max_steps": steps + more, "extended_from": [*settings.trainer.extended_from, steps]}
    return override(settings, {"trainer": lengths})


def _start_from(source: Experiment, experiment: Experiment) -> None:
    """Takes over the weights, and what they inherit. A head that the source lacks keeps its first weights."""
    state, own = source.denoiser.state_dict(), experiment.denoiser.state_dict()
    heads = {name.partition(".")[0] for name in own} - {name.partition(".")[0] for name in state}
    new = {name: weight for name, weight in own.items() if name.partition(".")[0] in heads}
    experiment.take_weights(state | new, list(source.layout.token_ids), f"--init-from {source.checkpoint}")
    if heads:
        say(f"{source.checkpoint} has no {', '.join(sorted(heads))}, which starts untrained.")
    experiment.seen = source.seen
    experiment.record |= inherited(source.record, experiment.record)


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
