"""From a run or a language model's name to a finished audit."""

from pathlib import Path

import torch

from mdm.audit.diffusion import DiffusionSubject, material_of
from mdm.audit.language import load_subject
from mdm.audit.options import Options
from mdm.audit.procedure import audit
from mdm.audit.word_problems import read_material
from mdm.config.evaluating import TestSetChoice
from mdm.run.audit_schemas import Audit
from mdm.run.loading import LoadedCheckpoint
from mdm.system.errors import UserError

_LANGUAGE_BATCH = 16


def audit_run(
    model: LoadedCheckpoint,
    choice: TestSetChoice,
    decoder: str | None,
    options: Options,
    device: torch.device,
    out: Path,
) -> Audit:
    settings = model.settings
    if settings.trainer.devices != 1 or settings.trainer.num_nodes != 1:
        raise UserError("An audit runs on one device.")
    subject = DiffusionSubject(model, model.denoiser.to(device), decoder or model.usual_decoder, options.temperature)
    material = material_of(model, model.test_set(choice), options)
    return audit(subject, material, options, options.batch_size or settings.evaluation.batch_size, out)


def audit_language_model(
    name: str, data: Path, skip_invalid: bool, options: Options, device: torch.device, out: Path
) -> Audit:
    material = read_material(data, options, skip_invalid)  # before the model, which takes longer to load
    return audit(load_subject(name, options, device), material, options, options.batch_size or _LANGUAGE_BATCH, out)
