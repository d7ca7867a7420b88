"""A study's folder: where its runs lie, and how far each has got."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from mdm.config.building import decoder_plugins
from mdm.config.identity import dotted_keys
from mdm.config.resolve import to_yaml, validate
from mdm.config.settings import Mark, Settings, keys_marked
from mdm.data.cache import remembered_digest
from mdm.findings.sources import STUDY_FILE
from mdm.report.page import report_output
from mdm.run.checkpoint import load_checkpoint
from mdm.run.folder import RunFolder
from mdm.run.loading import settings_of
from mdm.run.provenance import compare, data_contents, model_contents
from mdm.run.results import read_results
from mdm.run.schemas import Results
from mdm.system import Output, UserError, allows_changes, inside, trusts_remote_code, write_atomically

from .design import Job
from .launch import Command

_LOCK = ".study.lock"

# A run that is `trained` needs only a new evaluation.
State = Literal["new", "begun", "trained", "finished"]


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def run(self, job: Job) -> RunFolder:
        return RunFolder(inside(self.path, f"runs/{job.name}"))

    def state(self, job: Job) -> State:
        run = self.run(job)
        if not run.config.exists():
            return "new"
        if not run.checkpoint("last").exists():
            return "begun"
        stored = load_checkpoint(run.checkpoint("last"), is_checked=True)
        began, contents = settings_of(stored, run.path), stored["mdm"]["record"]["contents"]
        now = model_contents(job.settings)
        if job.start:
            start = self.run(job.start).checkpoint("best")
            now["init_from"] = remembered_digest(start)[:16] if start.exists() else "gone"
        changes = compare(run.path, (began, contents), (job.settings, now))
        if stored["global_step"] < job.settings.trainer.max_steps:
            return "begun"
        try:
            results = read_results(run.path / "eval")
        except UserError:
            return "trained"
        if results["cut_short"] or not set(changes) <= set(results["changes"]):
            return "trained"
        changed_files = dict(data_contents(job.settings).items() - results["contents"].items())
        if "data.train_file" in changed_files:
            return "begun"  # the resume finds out whether its training problems have changed too
        return "finished" if not changed_files and _is_evaluated_as_planned(results, job.settings) else "trained"

    def command(self, job: Job, plugins: Sequence[Path]) -> Command:
        config = inside(self.path.absolute(), f"jobs/{job.name}.yaml")
        write_atomically(config, to_yaml(job.settings).encode())
        log = inside(config.parent, config.with_suffix(".log").name)
        flags = [f"--plugin={plugin}" for plugin in plugins]
        flags += ["--trust-remote-code"] * trusts_remote_code() + ["--allow-changes"] * allows_changes()
        return Command(config, self.run(job).path.absolute(), log, tuple(flags))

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
    planned, done = (
        dotted_keys(settings.model_dump(mode="json")),
        dotted_keys(validate(results["config"]).model_dump(mode="json")),
    )
    keys = [key for key in keys_marked(Mark.NEW_RESULTS) if key != "evaluation.report"]
    keys += ["data.test_size", "data.stratum_size"]
    return (
        (results["checkpoint"], results["weights"]) == ("best.ckpt", "ema" if settings.optimizer.ema_decay else "raw")
        and all(done.get(key) == planned[key] for key in keys)
        and decoder_plugins(settings.evaluation).items() <= results["plugins"].items()
    )
