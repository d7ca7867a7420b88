"""Builds everything that the settings name, so that a mistake in them is found before any work starts."""

import torch

from mdm.config.building import build_denoiser, build_layout, build_masking
from mdm.config.settings import Settings
from mdm.data.sets import check_data
from mdm.data.splits import stream
from mdm.data.training_set import check_batch_size
from mdm.denoiser.base import Denoiser
from mdm.evaluation.methods import methods_from, possible_for, validation_methods_from
from mdm.masking.base import Masking
from mdm.problem.task import Task
from mdm.system.cluster import explaining_failures, hardware
from mdm.system.errors import MissingAbility


class TrainingSetup:
    """It does not import Lightning, which takes seconds."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.layout = build_layout(settings)
        self.masking: Masking = build_masking(settings)
        check_masking(self.masking, self.layout.task)
        self.test_methods = possible_for(self.layout.task, methods_from(settings.evaluation))
        possible_for(self.layout.task, validation_methods_from(settings.evaluation))
        check_data(settings.data, self.layout)
        with torch.random.fork_rng(devices=[]), explaining_failures("--denoiser.width or --denoiser.layers"):
            torch.manual_seed(int(stream(settings.seed, "weights").integers(2**32)))
            self.denoiser: Denoiser = build_denoiser(settings, self.layout)

    def check_hardware(self) -> None:
        """For the Trainer that the settings describe."""
        trainer = self.settings.trainer
        slices = hardware(trainer)[1] * trainer.num_nodes * trainer.accumulate_grad_batches
        check_batch_size(self.settings.data.batch_size, slices)


def check_masking(masking: Masking, task: Task) -> None:
    if masking.solver_supervised and not task.can("order"):
        raise MissingAbility(
            f"The masking {type(masking).__name__} follows the oracle's order, and the task {type(task).__name__} "
            "has none. Give it `order`, or choose another masking."
        )
