"""A whole study, from its config to its report."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mdm.report.page import write_report
from mdm.report.section import Section
from mdm.study.design import Job, Study, jobs_of, load_study
from mdm.study.running import Machines, StudyFolder, run_study
from mdm.system.console import say
from mdm.system.errors import RunFailure
from mdm.system.storage import file_name


def plan(
    config: str | Path | Mapping[str, Any],
    out: str | Path | None,
    seeds: Sequence[Any] | None,
    overrides: Mapping[str, Any],
    slurm: bool | Mapping[str, Any],
) -> tuple[Study, list[Job], StudyFolder]:
    study = load_study(config, **({"seeds": list(seeds)} if seeds else {}))
    study.slurm |= {} if isinstance(slurm, bool) else slurm
    return study, jobs_of(study, overrides), StudyFolder(Path(out or Path("runs", f"study-{file_name(study.name)}")))


def conduct(
    study: Study,
    jobs: Sequence[Job],
    folder: StudyFolder,
    machines: Machines,
    *,
    plugins: Sequence[Path],
    show: Callable[[list[Section]], None] = lambda _: None,
) -> None:
    """`show` is handed the report's sections, even if some of the runs have failed."""
    failed = run_study(study, jobs, folder, machines, plugins)
    if len(failed) < len(jobs):
        say("Writing the report.")
        show(write_report([folder.path], folder.path / "report.html"))
    if failed:
        raise RunFailure(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.")
