"""`mdm.run_study`, `mdm.run_audit`, `mdm.compare` and `mdm.write_report`."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from mdm.config.registry import checked, with_users_code
from mdm.config.resolve import checked_section, flatten
from mdm.config.settings import DataSettings, TrainerSettings
from mdm.findings.finding import Finding
from mdm.run.audit_schemas import Audit
from mdm.run.loading import load_experiment
from mdm.run.results import folder_for
from mdm.run.schemas import Weights
from mdm.run.trained import Run
from mdm.system import AnyMapping, UserError, file_name
from mdm.system.cluster import device_named

from .arguments import Overrides, UsersCode, file_key, listed

Folders = Run | str | Path | Sequence[Run | str | Path]


def run_study(
    config: str | Path | AnyMapping,
    *,
    out: str | Path | None = None,
    seeds: Sequence[int] | None = None,
    overrides: Overrides = None,
    jobs: int | None = None,
    gpus: Sequence[int] | None = None,
    slurm: bool | AnyMapping = False,
    **code: Unpack[UsersCode],
) -> Path:
    """Trains and evaluates tasks × arms × seeds, and returns the path of the report. docs/studies.md has the rest.

    Raises `RunFailure` if a run has failed, once the others are done and reported on.
    """
    from mdm.study.running import Machines, plan, run_and_report

    files = code["plugins"] = [Path(plugin).absolute() for plugin in code.get("plugins", ())]
    with with_users_code(**code):
        study, runs, folder = plan(config, out, seeds, flatten(overrides or {}), slurm)
        run_and_report(study, runs, folder, Machines(jobs, slurm is not False, gpus), plugins=files)
    return folder.path / "report.html"


def run_audit(
    run: Run | str | Path | None = None,
    *,
    model: str | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    decoder: str | None = None,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    device: str | None = None,
    overrides: Overrides = None,
    plugins: Iterable[str | Path] = (),
    trust_remote_code: bool = False,
    allow_changes: bool = False,
    **options: Any,
) -> Audit:
    """Audits a run, or else the Hugging Face causal `model` on `data`. Writes its folder, and returns audit.json.

    `options` are the flags of `mdm audit`, such as `limit=500`. docs/audit.md has the rest.
    """
    from mdm.audit.options import Options
    from mdm.audit.procedure import audit_language_model, audit_run
    from mdm.report import page

    if (run is None) == (model is None):
        raise UserError("Name a run, or else a language model with --model NAME --data FILE.")
    chosen = checked(Options, options, "option of an audit")
    keys, beside = flatten(overrides or {}), list[Path]()
    if run is not None:
        with with_users_code(plugins, trust_remote_code, allow_changes):
            loaded = load_experiment(run, checkpoint, weights, keys | file_key("data.test_file", data))
            folder = Path(out or folder_for(loaded.run_folder.path, loaded.choice, "audit"))
            found = audit_run(loaded, decoder, chosen, device_named(device, loaded.settings.trainer), folder)
        beside = list(folder_for(loaded.run_folder.path, loaded.choice).glob("results.json"))  # of the same problems
    else:
        reading = {key: keys.pop(f"data.{key}") for key in ("skip_invalid", "encoding") if f"data.{key}" in keys}
        for key, value in {**keys, "decoder": decoder, "checkpoint": checkpoint, "weights": weights}.items():
            if value is not None:
                raise UserError(f"--{key} is for a run, not for --model.")
        if data is None:
            raise UserError("--model needs --data, a file of problems with `question` and `answer`.")
        folder = Path(out or Path("runs", f"audit-{file_name(Path(str(model)).resolve().name.lower())}"))
        problems = checked_section(DataSettings, {"test_file": str(data), **reading}, "data.")
        found = audit_language_model(str(model), problems, chosen, device_named(device, TrainerSettings()), folder)
    page.write_report([*beside, folder / "audit.json"], folder / "report.html")
    return found


def write_report(folders: Folders, out: str | Path = "report.html") -> Path:
    """Makes one HTML page from runs, evaluations, studies and audits, and returns its path."""
    from mdm.report import page

    page.write_report(_paths(folders), Path(out))
    return Path(out)


def compare(folders: Folders) -> list[Finding]:
    """What runs, evaluations, studies and audits show: the findings that `mdm report` prints, as data."""
    from mdm.findings.audits import findings_of_audit
    from mdm.findings.comparison import comparisons
    from mdm.findings.questions import findings_of
    from mdm.findings.sources import read_sources

    sources = read_sources(_paths(folders))
    found = [findings_of_audit(audit) for audit, _ in sources.audits]
    return [*chain(*found, *map(findings_of, comparisons(sources.entries)))]


def _paths(folders: Folders) -> list[Path]:
    return [each.path if isinstance(each, Run) else Path(each) for each in listed(folders)]
