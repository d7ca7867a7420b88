"""A study's folder: where its runs lie, and how far each has got."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from mdm.config.building import build_layout, decoder_plugins, training_plugins
from mdm.config.identity import changed_settings
from mdm.config.resolve import to_yaml
from mdm.evaluation.methods import methods_from, possible_for
from mdm.report.sources import STUDY_FILE
from mdm.run.folder import RunFolder
from mdm.run.results import read_results
from mdm.study.design import Job
from mdm.study.launch import Command
from mdm.system.errors import UserError
from mdm.system.storage import write_atomically
from mdm.system.trust import trusts_remote_code

_LOCK = ".study.lock"


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / "runs" / job.name)

    def state(self, job: Job) -> str:
        """`new`, `begun`, `finished`, or `stale` if it was trained by a plug-in whose source has changed since."""
        run = self.run(job)
        if not run.config.exists():
            return "new"
        if changes := changed_settings(run.settings(), job.settings):
            raise UserError(f"{run.path} began with other settings: {changes}. Undo that, or choose another --out.")
        try:
            results = read_results(run.path / "eval")
        except UserError:
            return "begun"
        # `mdm evaluate` may have written these results, for other weights or decoders.
        training = results.get("training")
        trained = training is not None and training["steps"] == job.settings.trainer.max_steps
        sources = results.get("plugins", {})  # older results do not say
        if trained and any(sources.get(key, now) != now for key, now in training_plugins(job.settings).items()):
            return "stale"
        weights = ("best.ckpt", "ema" if job.settings.optimizer.ema_decay else "raw")
        task = build_layout(job.settings).task
        decoders = {
            method.label: method.options for method in possible_for(task, methods_from(job.settings.evaluation))
        }
        as_planned = (results["checkpoint"], results["weights"]) == weights and results["decoders"] == decoders
        as_planned &= bool(results.get("diagnosis")) == (job.settings.evaluation.diagnose and task.can("order"))
        measured = results["config"]["evaluation"]
        as_planned &= all(measured.get(key, 0) == getattr(job.settings.evaluation, key) for key in ("samples", "elbo"))
        as_planned &= all(sources.get(key, now) == now for key, now in decoder_plugins(job.settings).items())
        # If a file is another one, or has been saved since, the resume finds out whether its problems changed.
        data, written = job.settings.data, (run.path / "eval/results.json").stat().st_mtime
        files = [Path(file) for file in (data.train_file, data.test_file) if file]
        same_files = data.train_file == results["config"]["data"]["train_file"]
        same_files &= not any(file.exists() and file.stat().st_mtime > written for file in files)
        return "finished" if trained and as_planned and same_files else "begun"

    def command(self, job: Job, plugins: Sequence[Path]) -> Command:
        config = self.path.absolute() / "jobs" / f"{job.name}.yaml"
        write_atomically(config, to_yaml(job.settings).encode())
        return Command(config, self.run(job).path.absolute(), config.with_suffix(".log"), plugins, trusts_remote_code())

    @contextmanager
    def claim(self) -> Iterator[None]:
        ours = any((self.path / name).exists() for name in (_LOCK, STUDY_FILE, "jobs"))
        if self.path.is_file() or (not ours and any(self.path.glob("*"))):
            raise UserError(f"{self.path} exists, and is not a study. Choose another --out.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another study is running in {self.path} now.") from None
        except OSError as error:
            raise UserError(f"Cannot create {self.path}: {error.strerror}. Choose another --out.") from None
        with lock:
            yield
