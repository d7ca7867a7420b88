"""Ask whether right answers come from a stable computation, and whether wrong ones give themselves away.

  mdm audit RUN
  mdm audit RUN --data puzzles.csv --limit 500
  mdm audit --model HuggingFaceTB/SmolLM2-135M-Instruct --data gsm8k/test.jsonl --limit 32

After an interruption, the same command goes on where it stopped. `mdm report` sets several audits
side by side. For a run, keys such as --data.test_size choose the test set, as in `mdm evaluate`.
"""

import argparse
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mdm.audit.options import Options
from mdm.cli.arguments import add_run, add_skip_invalid, given
from mdm.config.settings import TrainerSettings
from mdm.system.console import stdout
from mdm.system.errors import UserError, quote
from mdm.system.storage import file_name

_LANGUAGE_BATCH = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, required=False)
    add = parser.add_argument
    add("--model", metavar="NAME", help="a Hugging Face causal model, by name or folder, instead of a run")
    add("--data", metavar="FILE", help="the problems: for --model, with `question` and `answer` as in GSM8K")
    add("--out", type=Path, metavar="DIR", help="default: RUN/audit, or runs/audit-NAME for --model")
    add("--decoder", metavar="D", help="of a run's graded answers (default: confidence)")
    add("--device", metavar="D", help="cpu, mps, cuda or cuda:N (default: a GPU if there is one)")
    add_skip_invalid(parser)
    for name, field in Options.model_fields.items():
        about = (field.description or "").rstrip(".") + (
            "" if field.default is None else f" (default: {field.default})"
        )
        add(f"--{name.replace('_', '-')}", metavar="V", help=about[0].lower() + about[1:])


def run(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if (arguments.run is None) == (arguments.model is None):
        raise UserError("Name a run, or else a language model with --model NAME --data FILE.")
    try:
        options = Options(**given(**{name: getattr(arguments, name) for name in Options.model_fields}))
    except ValidationError as error:
        finding = error.errors()[0]
        flag, should = str(finding["loc"][0]).replace("_", "-"), finding["msg"].replace("Input should", "it should")
        raise UserError(f"Bad value for --{flag}: {should} (got {quote(str(finding['input']))}).") from None
    paths = (_of_run if arguments.model is None else _of_language_model)(arguments, overrides, options)

    from mdm.report.page import write_report
    from mdm.report.terminal import findings_text

    stdout.print(findings_text(write_report(paths, paths[-1].with_name("report.html"))[-1:]))


def _of_run(arguments: argparse.Namespace, overrides: dict[str, Any], options: Options) -> list[Path]:
    """Returns the files to report on: the audit's, after those of the evaluation on the same problems."""
    from mdm.audit.diffusion import DiffusionSubject, material_of
    from mdm.audit.procedure import audit
    from mdm.config import registry
    from mdm.config.evaluating import settings_to_evaluate
    from mdm.run.loading import LoadedCheckpoint, StoredRun
    from mdm.run.results import folder_for
    from mdm.system.cluster import device_named

    registry.load_plugins(arguments.plugin)
    flags = given(data__test_file=arguments.data, data__skip_invalid=arguments.skip_invalid)
    stored = StoredRun.at(arguments.run, arguments.checkpoint)
    settings, choice = settings_to_evaluate(stored.settings, flags | overrides)
    if settings.trainer.devices != 1 or settings.trainer.num_nodes != 1:
        raise UserError("An audit runs on one device.")
    model = LoadedCheckpoint(stored, arguments.weights, settings)
    denoiser = model.denoiser.to(device_named(arguments.device, settings.trainer))
    subject = DiffusionSubject(model, denoiser, arguments.decoder or "confidence", options.temperature)
    material = material_of(model, model.test_set(choice), options)
    out = arguments.out or folder_for(stored.folder.path, choice, "audit")
    audit(subject, material, options, options.batch_size or settings.evaluation.batch_size, out)
    evaluated = folder_for(stored.folder.path, choice) / "results.json"
    return [*([evaluated] if evaluated.exists() else []), out / "audit.json"]


def _of_language_model(arguments: argparse.Namespace, overrides: dict[str, Any], options: Options) -> list[Path]:
    from mdm.audit.language import load_subject
    from mdm.audit.procedure import audit
    from mdm.audit.word_problems import read_material
    from mdm.system.cluster import device_named

    for key in (
        *overrides,
        *given(**{name: getattr(arguments, name) for name in ("decoder", "checkpoint", "weights")}),
    ):
        raise UserError(f"--{key} is for a run, not for --model.")
    if arguments.data is None:
        raise UserError("--model needs --data, a file of problems with `question` and `answer`.")
    material = read_material(Path(arguments.data), options, arguments.skip_invalid)
    subject = load_subject(arguments.model, options, device_named(arguments.device, TrainerSettings()))
    out = arguments.out or Path("runs", f"audit-{file_name(Path(arguments.model).resolve().name.lower())}")
    audit(subject, material, options, options.batch_size or _LANGUAGE_BATCH, out)
    return [out / "audit.json"]
