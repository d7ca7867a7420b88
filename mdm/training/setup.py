"""Builds everything that the settings name, so that a mistake in them is found before any work starts."""

import torch

from mdm.config.building import build_denoiser, build_layout, build_masking
from mdm.config.settings import Settings
from mdm.data.fitting import fitted_to_data
from mdm.data.seen import SeenProblems
from mdm.data.sets import check_data
from mdm.data.splits import stream
from mdm.data.training_set import check_batch_size
from mdm.denoiser.base import Denoiser
from mdm.evaluation.methods import Methods
from mdm.masking.base import Masking
from mdm.problem.task import Task
from mdm.run.loading import LoadedCheckpoint, difference_in_shape
from mdm.system.cluster import explaining_failures, hardware
from mdm.system.errors import MissingAbility, UserError


class TrainingSetup:
    """It does not import Lightning, which takes seconds."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings = fitted_to_data(settings)
        self.layout = build_layout(settings)
        self.masking: Masking = build_masking(settings)
        check_data(settings.data, self.layout, trains=not settings.only_evaluates)
        with torch.random.fork_rng(devices=[]), explaining_failures("--denoiser.width or --denoiser.layers"):
            torch.default_generator.manual_seed(int(stream(settings.seed, "weights").integers(2**32)))
            self.denoiser: Denoiser = build_denoiser(settings, self.layout)
        check_masking(self.masking, self.layout.task, self.denoiser)
        methods = Methods(self.layout.task, self.denoiser, settings.masking.options, settings.evaluation)
        methods.for_validation()
        methods.for_test()
        self.seen = SeenProblems()  # what these weights have been trained on

    def start_from(self, source: LoadedCheckpoint) -> None:
        """Takes over the weights that `source` is evaluated with."""
        misfit = difference_in_shape(source.denoiser.state_dict(), self.denoiser.state_dict())
        if source.layout.token_ids != self.layout.token_ids:
            misfit = "it has another vocabulary"
        if misfit:
            raise UserError(f"--init-from {source.checkpoint} does not fit this task and denoiser: {misfit}.")
        self.denoiser.load_state_dict(source.denoiser.state_dict())
        self.seen = source.seen

    def check_hardware(self) -> None:
        """For the Trainer that the settings describe."""
        trainer = self.settings.trainer
        processes = hardware(trainer)[1] * trainer.num_nodes
        check_batch_size(self.settings.data.batch_size, processes * trainer.accumulate_grad_batches)
        if trainer.replay and getattr(self.denoiser, "reads_padding", False):
            raise UserError("--trainer.replay needs fixed shapes, and this model's rows are batched by their length.")
        if trainer.replay:
            check_replay(processes, trainer.accumulate_grad_batches, trainer.precision)


def check_replay(processes: int, accumulation: int, precision: str) -> None:
    if processes > 1:
        raise UserError("--trainer.replay runs on one device. Turn it off, or give each device a run of a study.")
    if accumulation > 1 or precision == "16-mixed":
        raise UserError(
            "--trainer.replay cannot accumulate gradients, or scale them for 16-mixed. Turn one of them off."
        )


def check_masking(masking: Masking, task: Task, denoiser: Denoiser) -> None:
    if masking.needs_causal and not denoiser.is_causal:
        raise UserError(
            f"The masking {type(masking).__name__} shows the tokens that it scores, which {type(denoiser).__name__} "
            "would copy. Use --denoiser causal, as --config autoregressive does."
        )
    if masking.solver_supervised and not task.can("order"):
        raise MissingAbility(
            f"The masking {type(masking).__name__} follows the oracle's order, and the task {type(task).__name__} "
            "has none. Give it `order`, or choose another masking."
        )
