"""A study's folder: where its runs lie, and how far each has got."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from mdm.config.building import decoder_plugins, training_plugins
from mdm.config.identity import changed_settings, differing_keys, dotted_keys
from mdm.config.resolve import to_yaml
from mdm.config.settings import Mark, Settings, keys_marked
from mdm.report.page import report_output
from mdm.report.sources import STUDY_FILE
from mdm.run.contents import data_contents
from mdm.run.folder import RunFolder
from mdm.run.metrics import read_metrics
from mdm.run.results import read_results
from mdm.run.schemas import Results
from mdm.study.design import Job
from mdm.study.launch import Command
from mdm.system.errors import UserError
from mdm.system.storage import Output, inside, write_atomically
from mdm.system.trust import trusts_remote_code

_LOCK = ".study.lock"

# A run that is `trained` needs only a new evaluation. A `stale` one was trained by a plug-in that has changed since.
State = Literal["new", "begun", "trained", "finished", "stale"]


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def run(self, job: Job) -> RunFolder:
        return RunFolder(inside(self.path, f"runs/{job.name}"))

    def state(self, job: Job) -> State:
        run = self.run(job)
        if not run.config.exists():
            return "new"
        if changes := changed_settings(run.settings(), job.settings):
            raise UserError(f"{run.path} began with other settings: {changes}. Undo that, or choose another --out.")
        try:
            results = read_results(run.path / "eval")
        except UserError:
            steps = [row["step"] for row in read_metrics(run.metrics)]
            return "trained" if job.settings.trainer.max_steps in steps else "begun"
        if results["training"] is None or results["training"]["steps"] != job.settings.trainer.max_steps:
            return "begun"
        if differing_keys(results["contents"], training_plugins(job.settings)):
            return "stale"
        changed_files = dict(data_contents(job.settings).items() - results["contents"].items())
        if "data.train_file" in changed_files:
            return "begun"  # the resume finds out whether its training problems have changed too
        return "finished" if not changed_files and _is_evaluated_as_planned(results, job.settings) else "trained"

    def command(self, job: Job, plugins: Sequence[Path]) -> Command:
        config = inside(self.path.absolute(), f"jobs/{job.name}.yaml")
        write_atomically(config, to_yaml(job.settings).encode())
        log = inside(config.parent, config.with_suffix(".log").name)
        return Command(config, self.run(job).path.absolute(), log, plugins, trusts_remote_code())

    @property
    def summary(self) -> Output:
        return Output(self.path, STUDY_FILE)

    @contextmanager
    def claim(self) -> Iterator[None]:
        ours = (self.path / _LOCK).exists() or self.summary.written() or any(self.path.glob("jobs/*/*/seed*.yaml"))
        if self.path.is_file() or (not ours and any(self.path.glob("*"))):
            raise UserError(f"{self.path} exists, and is not a study. Choose another --out.")
        for name in (_LOCK, "jobs", "runs", "slurm"):
            inside(self.path, name)
        self.summary.check()
        report_output(self.path / "report.html").check()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another study is running in {self.path} now.") from None
        except OSError as error:
            raise UserError(f"Cannot create {self.path}: {error.strerror}. Choose another --out.") from None
        with lock:
            yield


def _is_evaluated_as_planned(results: Results, settings: Settings) -> bool:
    """`mdm evaluate` may have written the results, for other weights, decoders or measures."""
    planned, done = dotted_keys(settings.model_dump(mode="json")), dotted_keys(results["config"])
    keys = [key for key in keys_marked(Mark.NEW_RESULTS) if key != "evaluation.report"]
    return (
        (results["checkpoint"], results["weights"]) == ("best.ckpt", "ema" if settings.optimizer.ema_decay else "raw")
        and all(done.get(key) == planned[key] for key in keys)
        and decoder_plugins(settings).items() <= results["plugins"].items()
    )
