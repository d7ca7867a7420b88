"""From a run or a language model's name to a finished audit."""

from pathlib import Path

import torch

from mdm.audit.diffusion import DiffusionSubject
from mdm.audit.language import load_subject
from mdm.audit.options import Options
from mdm.audit.problems import problems_of_run
from mdm.audit.procedure import audit
from mdm.audit.word_problems import read_word_problems
from mdm.config.settings import DataSettings
from mdm.run.audit_schemas import Audit
from mdm.run.experiment import Experiment
from mdm.run.results import audit_output
from mdm.system.errors import UserError

_LANGUAGE_BATCH = 16


def audit_run(model: Experiment, decoder: str | None, options: Options, device: torch.device, out: Path) -> Audit:
    settings, output = model.settings, audit_output(out)
    if settings.trainer.devices != 1 or settings.trainer.num_nodes != 1:
        raise UserError("An audit runs on one device.")
    problems = problems_of_run(model, model.test_set(), options)
    output.check(model.data_files)
    decoder, example = decoder or model.usual_decoder, problems.held_out.problems[0]
    subject = DiffusionSubject(model, model.denoiser.to(device), decoder, options.temperature, example)
    return audit(subject, problems, options, options.batch_size or settings.evaluation.batch_size, output)


def audit_language_model(name: str, data: DataSettings, options: Options, device: torch.device, out: Path) -> Audit:
    file, output = Path(str(data.test_file)), audit_output(out)
    problems = read_word_problems(file, options, data.skip_invalid, data.encoding)
    output.check([file])  # both before the model, which takes longer to load
    return audit(load_subject(name, options, device), problems, options, options.batch_size or _LANGUAGE_BATCH, output)
