"""Builds everything that the settings name, so that a mistake in them is found before any work starts."""

from pathlib import Path

import torch

from mdm.config import registry
from mdm.config.settings import DataSettings, Settings
from mdm.data.splits import stream
from mdm.evaluation.methods import method_from, methods_from
from mdm.masking.base import Masking
from mdm.problem.layout import Layout
from mdm.run.loading import build_denoiser, build_layout
from mdm.system.cluster import explaining_failures, hardware
from mdm.system.errors import UserError


class TrainingSetup:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.layout = build_layout(settings)
        self.masking: Masking = registry.build("masking", settings.masking.name, settings.masking.options)
        self.test_methods = methods_from(settings.evaluation)
        self.validation_methods = [
            method_from(name, settings.evaluation) for name in settings.evaluation.validation_decoders
        ]
        _check_batch(settings)
        _check_data(settings.data, self.layout)
        with torch.random.fork_rng(devices=[]), explaining_failures("--denoiser.width or --denoiser.layers"):
            torch.manual_seed(int(stream(settings.seed, "weights").integers(2**32)))
            self.denoiser = build_denoiser(settings, self.layout)


def _check_data(data: DataSettings, layout: Layout) -> None:
    for key in ("train_file", "test_file"):
        if (path := getattr(data, key)) and not Path(path).exists():
            raise UserError(f"--data.{key}: there is no file {path}.")
    strata = len(data.percentiles) + 2 if data.percentiles else len(data.strata or layout.task.edges)
    if data.keep is not None and len(data.keep) != strata:
        raise UserError(f"--data.keep needs {strata} shares, one for each stratum; it has {len(data.keep)}.")
    if data.symmetries:
        symmetry = layout.task.symmetry(stream(0, "symmetries"))
        if symmetry is None:
            raise UserError("This task has no symmetries. Set --data.symmetries false.")
        layout.permutation(symmetry)


def _check_batch(settings: Settings) -> None:
    trainer, batch_size = settings.trainer, settings.data.batch_size
    slices = hardware(trainer)[1] * trainer.num_nodes * trainer.accumulate_grad_batches
    if batch_size % slices:
        raise UserError(
            f"--data.batch_size ({batch_size}) is the global batch, and must be a multiple of "
            f"devices × nodes × --trainer.accumulate_grad_batches ({slices})."
        )
