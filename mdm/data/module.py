"""The `TaskDataModule`: a task's training, validation and test problems, for any Lightning Trainer."""

from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from lightning import LightningDataModule

from mdm.config import registry
from mdm.config.resolve import checked_section, validate
from mdm.config.settings import DataSettings, Settings
from mdm.problem.layout import Layout
from mdm.problem.task import Task
from mdm.system import warn
from mdm.system.cluster import Cluster

from .fitting import options_from
from .held_out import HeldOut
from .held_out_batches import HeldOutBatch, HeldOutBatches
from .sets import ProblemSets, check_data
from .training_set import StepBatch, TrainingSet, rows_of


class TaskDataModule(LightningDataModule):
    """Generates a task's problems or reads them from files, and hands each process its share.

    Args:
        task: what the problems are.
        layout: how they become tensors: `sequence`, the name of one of the task's own, or an object.
        seed: of the training problems and their masks.
        evaluation_batch_size: the problems that a device decodes at once.
        data: the keys of a config's `data` section, such as `batch_size`, `train_size` and `test_file`.
    """

    def __init__(
        self,
        task: Task,
        layout: str | Layout = "sequence",
        *,
        seed: int = 0,
        evaluation_batch_size: int = 64,
        **data: Any,
    ) -> None:
        super().__init__()
        if isinstance(layout, str):
            found = options_from(task, checked_section(DataSettings, data, "data."))
            task = replace(task, **found) if found else task  # type: ignore[type-var]
            layout = registry.build_layout(layout, task)
        self.layout = layout
        described = registry.describe("task", task)
        keys = {"task": described, "seed": seed, "data": data, "evaluation": {"batch_size": evaluation_batch_size}}
        settings = validate(keys)
        check_data(settings.data, self.layout)
        # Only a dataclass shows all that its problems depend on, which the cache must know.
        cacheable = is_dataclass(task) and not settings.task.name.startswith("<")
        self.sets = ProblemSets(self.layout, settings.data, seed, settings.task.options if cacheable else None)
        self._evaluation_batch_size = settings.evaluation.batch_size
        self._training_set: TrainingSet | None = None
        self.steps_before = 0  # that the module took under earlier Trainers; its batches go on from there

    @classmethod
    def of(cls, settings: Settings, layout: Layout) -> Self:
        """For settings that are resolved already."""
        batch_size, keys = settings.evaluation.batch_size, settings.data.model_dump()
        data = cls(layout.task, layout, seed=settings.seed, evaluation_batch_size=batch_size, **keys)
        data.sets = ProblemSets.of(settings, layout)
        return data

    def train_dataloader(self) -> "TrainingBatches":
        """The whole of training is one epoch."""
        return TrainingBatches(self)

    def val_dataloader(self) -> HeldOutBatches:
        """Natural problems, and those of the hardest stratum."""
        return self._batches_of(self.sets.validation)

    def test_dataloader(self) -> HeldOutBatches:
        """Natural problems and those of every stratum, or the whole test file."""
        return self._batches_of(self.sets.test)

    def predict_dataloader(self) -> HeldOutBatches:
        return self.test_dataloader()

    @cached_property
    def loss_batches(self) -> list[HeldOutBatch]:
        """The batches over which val/loss is taken, if they are not the natural validation problems."""
        return list(self._batches_of(probe)) if (probe := self.sets.probe) else []

    def _batches_of(self, held_out: HeldOut) -> HeldOutBatches:
        for note in filter(None, [*held_out.notes, held_out.seen_note]):
            warn(note)
        seed = self.sets.data.test_seed
        return HeldOutBatches(self.layout, held_out, self._evaluation_batch_size, seed, self._cluster())

    def training_set_on(self, device: torch.device) -> TrainingSet:
        if self._training_set is None or self._training_set.device != device:
            sets = self.sets
            self._training_set = TrainingSet(
                self.layout,
                sets.training,
                device,
                seed=sets.seed,
                symmetries=sets.data.symmetries,
                kept_at=sets.tensors_path,
            )
        return self._training_set

    def _cluster(self) -> Cluster:
        return Cluster(torch.device("cpu")) if self.trainer is None else Cluster.of(self.trainer)


class TrainingBatches:
    """The batches that are left, from the Trainer's `global_step` on. Without a Trainer they start at step 0."""

    def __init__(self, data: TaskDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        trainer = self.data.trainer
        if trainer is None:
            raise TypeError("Without a Trainer, the training batches have no end.")
        return max(trainer.max_steps - trainer.global_step, 1) * trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[StepBatch]:
        # A generator, so that the step is read when the first batch is needed: Lightning calls `iter` earlier.
        trainer, cluster, batch_size = self.data.trainer, self.data._cluster(), self.data.sets.data.batch_size
        step, parts = (0, 1) if trainer is None else (trainer.global_step, trainer.accumulate_grad_batches)
        slices = rows_of(batch_size, parts, cluster)
        yield from self.data.training_set_on(cluster.device).batches(self.data.steps_before + step, batch_size, slices)
