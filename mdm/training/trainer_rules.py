"""What any Trainer must be told for a run to be right. These are the only places that reach into its loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch import callbacks
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import ModelParallelStrategy

from mdm.data.module import TaskDataModule
from mdm.problem.layout import Layout
from mdm.run.checkpoint import upgraded
from mdm.run.experiment import Experiment
from mdm.system import AnyDict, UserError, is_intact_zip

_BY_EPOCHS = "it acts between epochs, and the whole run is one epoch."
_REFUSED = {
    callbacks.LearningRateFinder: "the schedule sets the rates at every step. Sweep optimizer.lr in a study instead.",
    callbacks.BatchSizeFinder: "data.batch_size is part of the experiment. To save memory, accumulate gradients.",
    callbacks.StochasticWeightAveraging: f"{_BY_EPOCHS} Set optimizer.ema_decay instead.",
    callbacks.WeightAveraging: "a checkpoint would not say which weights it holds. Set optimizer.ema_decay instead.",
    callbacks.GradientAccumulationScheduler: f"{_BY_EPOCHS} Pass accumulate_grad_batches to the Trainer instead.",
    callbacks.BaseFinetuning: _BY_EPOCHS,
    callbacks.ModelPruning: _BY_EPOCHS,
}


class MigratingCheckpointIO(TorchCheckpointIO):
    """Lets `ckpt_path` name a checkpoint of an earlier format, and refuses a damaged one."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> AnyDict:
        if Path(path).is_file() and not is_intact_zip(Path(path)):
            raise UserError(f"{path} cannot be loaded: it is cut off or damaged.")
        return dict(upgraded(super().load_checkpoint(path, *args, **kwargs), Path(path)))


def adapt(trainer: Trainer, experiment: Experiment) -> None:
    """Refuses what cannot work, and fills in from the config how long to train and when to validate."""
    settings = experiment.settings.trainer
    if type(trainer.strategy._checkpoint_io) in (type(None), TorchCheckpointIO):
        trainer.strategy.checkpoint_io = MigratingCheckpointIO()
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        for kind, reason in _REFUSED.items():
            if isinstance(callback, kind):
                raise UserError(f"A DiffusionModule cannot work with {kind.__name__}: {reason}")
    if trainer.state.fn != "fit":
        return
    if trainer.max_steps == -1:
        trainer.fit_loop.epoch_loop.max_steps = settings.max_steps
    is_sharded = isinstance(trainer.strategy, ModelParallelStrategy)
    experiment.check_trainer(trainer.world_size, trainer.accumulate_grad_batches, trainer.precision, is_sharded)
    data = getattr(trainer, "datamodule", None)
    if isinstance(data, TaskDataModule) and not data.sets.data.validation_size:
        trainer.limit_val_batches = 0
    if trainer.limit_val_batches:
        # The whole run is one epoch, and Lightning's default would validate only at its end.
        trainer.check_val_every_n_epoch = None
        if isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1:
            trainer.val_check_interval = settings.val_check_interval * trainer.accumulate_grad_batches


def continue_at(trainer: Trainer, checkpoint: AnyDict) -> None:
    """Sets the Trainer's counters from `global_step` alone.

    The stored loop state counts batches, so it is wrong under another accumulation, and it depends on
    whether the checkpoint was saved before, in or after a validation.
    """
    checkpoint.pop("loops", None)
    loop, step = trainer.fit_loop.epoch_loop, checkpoint["global_step"]
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop._batches_that_stepped = step  # what the loggers count
    batches = loop.batch_progress.total
    batches.ready = batches.started = batches.processed = batches.completed = step * trainer.accumulate_grad_batches  # type: ignore[attr-defined]


def stop_polling_for_signals(trainer: Trainer) -> None:
    """Lightning asks the other processes at every step, and waits for the device to hear them."""
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


@contextmanager
def tf32() -> Iterator[None]:
    """Lets a GPU's float32 products round their inputs to ten bits. The setting is the whole process's."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision(before)


def seed_dropout(seed: int, device: torch.device) -> None:
    """Seeds only the generator in use: `torch.manual_seed` visits every back end, at a cost."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Undoes the Trainer's precision for all but the weights. Rounded logits tie, and would fake an order."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.set_default_dtype(default)


def check_same_layout(modules: Layout, datas: Layout) -> None:
    same = modules is datas or (type(modules) is type(datas) and modules.token_ids == datas.token_ids)
    if not same:
        raise UserError(
            "The module and the data module have different layouts or vocabularies. Build the module from "
            "`data.layout`, or the data module with `module.layout`."
        )
