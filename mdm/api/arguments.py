"""What the public functions take, brought into one form: a run, a file of problems, one or several things."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdm.config.evaluating import TestSetChoice, settings_to_evaluate
from mdm.data.fitting import Rows, file_of, fitted_to_evaluation
from mdm.run.loading import LoadedCheckpoint, StoredRun, TrainedModel
from mdm.run.schemas import Weights
from mdm.run.trained import Run
from mdm.system.errors import UserError

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from mdm.training.module import DiffusionModule

Plugins = Iterable[str | Path]


def open_model(
    run: Run | DiffusionModule | str | Path,
    checkpoint: str | Path | None,
    weights: Weights | None,
    overrides: Mapping[str, Any],
) -> tuple[TrainedModel, TestSetChoice]:
    if isinstance(run, str | os.PathLike):
        stored = StoredRun.at(run, checkpoint)
    elif isinstance(run, Run) and isinstance(run._model, LoadedCheckpoint):
        stored = StoredRun.at(run.path, checkpoint) if checkpoint else run._model.run
        weights = weights or run._model.weights
    else:
        if not (isinstance(run, Run) or hasattr(run, "as_trained_model")):
            raise UserError(f"Pass a path, a Run or a DiffusionModule, not a {type(run).__name__}.")
        model = run._model if isinstance(run, Run) else run.as_trained_model()
        if checkpoint or weights not in (None, model.weights):
            raise UserError(
                f"A module in memory is scored with its {model.weights} weights. Save a checkpoint for others."
            )
        settings, choice = settings_to_evaluate(model.settings, overrides)
        return model.with_settings(settings), choice
    settings, choice = settings_to_evaluate(stored.settings, overrides)
    return LoadedCheckpoint(stored, weights, fitted_to_evaluation(settings, stored.settings)), choice


def stored_model(model: TrainedModel) -> LoadedCheckpoint:
    if not isinstance(model, LoadedCheckpoint):
        raise UserError("This needs a stored run, and not a module in memory. Save a checkpoint, and pass its path.")
    return model


def file_key(key: str, data: str | Path | Rows | None) -> dict[str, Any]:
    return {} if data is None else {key: data if isinstance(data, str | Path) else file_of(data)}


def listed(one_or_more: Any) -> list[Any]:
    if one_or_more is None or one_or_more is False:
        return []
    is_several = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str | Mapping)
    return list(one_or_more) if is_several else [one_or_more]
