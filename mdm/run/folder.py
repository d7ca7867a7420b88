"""Where a run keeps what, and the lock that lets only one process train in a folder."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from mdm.config.building import hub_models
from mdm.config.resolve import load_yaml, override, validate
from mdm.config.settings import Settings, WandbSettings
from mdm.data.fitting import with_kept_rows
from mdm.system import MANIFEST, Output, UserError, failing_to, inside, write_atomically

from .export import EXPORT_FILE, PRETRAINED

_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    is_new: bool = field(default=False, compare=False)  # this command has just created it

    @classmethod
    def named_after(cls, settings: Settings) -> "RunFolder":
        """Creates runs/PRESET-MASKING-seedN, with a further number if that is taken."""
        stem = re.sub(r"[^\w.-]", "-", f"{settings.preset}-{settings.masking.name}-seed{settings.seed}")
        for number in count(1):
            path = Path("runs", stem if number == 1 else f"{stem}-{number}")
            with failing_to(f"create {path}", "Choose another --out."), suppress(FileExistsError):
                path.mkdir(parents=True)
                break
        return cls(path, is_new=True)

    @classmethod
    def holding(cls, checkpoint: Path) -> "RunFolder | None":
        """The run or the export that this file belongs to, if any."""
        folder = cls(checkpoint.absolute().parent.parent)
        if checkpoint.name == EXPORT_FILE:
            return cls(checkpoint.parent)
        return folder if checkpoint.absolute().parent.name == "checkpoints" and folder.config.is_file() else None

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def export(self) -> Path:
        return self.path / EXPORT_FILE

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def test_set(self) -> Path:
        return self.path / "data" / "test.json.gz"

    @property
    def training_keys_file(self) -> Path:
        return self.path / "data" / "training_keys.npy"

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.ckpt"

    def find_checkpoint(self, wanted: str | Path | None) -> Path:
        """By name or by path. The default is the best, or the last before the first validation."""
        names = ["best", "last"] if wanted is None else [str(wanted).removesuffix(".ckpt")]
        for path in [*map(self.checkpoint, names), Path(wanted) if wanted else self.export]:
            if path.is_file():
                return path
        if not self.config.is_file():
            self.settings()  # says that it is no run
        present = ", ".join(sorted(path.stem for path in self.path.glob("checkpoints/*.ckpt"))) or "none"
        raise UserError(f"{self.path} has no checkpoint named {names[0]}. It has: {present}.")

    def snapshots(self) -> dict[int, Path]:
        """By step, rising."""
        found = (path for path in self.path.glob("checkpoints/step-*.ckpt") if path.stem[5:].isdecimal())
        return dict(sorted((int(path.stem[5:]), path) for path in found))

    def checkpoint_to_resume(self) -> Path | None:
        """last.ckpt, or None if there is no progress that starting from step 0 would destroy."""
        last = self.checkpoint("last")
        if last.exists():
            return last
        if self.export.exists():
            raise UserError(f"{self.path} is an export, which has no optimiser. Start a new run with --init-from.")
        others = sorted(path.name for path in last.parent.glob("*.ckpt"))
        if others or (self.metrics.exists() and self.metrics.read_bytes().count(b"\n") > 1):
            remedy = f"Copy {' or '.join(others)} to that name" if others else "Start a new run with another --out"
            raise UserError(f"There is no {last} to resume from. {remedy}.")
        return None

    def settings(self) -> Settings:
        """Those of config.yaml. That is a copy, which people may edit: what was trained is in the checkpoints."""
        if not self.config.is_file():
            cause = "it has no config.yaml" if self.path.is_dir() else "there is no such folder"
            raise UserError(f"{self.path} is not a run: {cause}. `mdm train --out` makes one.")
        settings = self.located(validate(load_yaml(self.config)))
        # A run may have come from someone else, and must not log to their account.
        was_logged_here = self._logging_note.is_file() and self._logging_note.read_bytes() == self._user_and_place()
        return settings if was_logged_here else settings.model_copy(update={"wandb": WandbSettings()})

    def located(self, settings: Settings) -> Settings:
        """The settings, naming the rows and the Hugging Face folders that this folder holds, wherever it has moved."""
        copies = {key: self.path / PRETRAINED / Path(name).name for key, name in hub_models(settings)}
        held = {key: copy.resolve() for key, copy in copies.items() if copy.is_dir()}
        return with_kept_rows(override(settings, held), self.test_set.parent)

    def note_logging(self) -> None:
        """So that a resume goes on logging: for this user, and in this place."""
        write_atomically(self._logging_note, self._user_and_place())

    @property
    def _logging_note(self) -> Path:
        return self.path / "data" / "logged_by"

    def _user_and_place(self) -> bytes:
        return hashlib.sha256(ascii((str(Path.home()), str(self.path.resolve()))).encode()).hexdigest().encode()

    def save_training_keys(self, keys: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, np.unique(keys))
        write_atomically(self.training_keys_file, buffer.getvalue())

    def training_keys(self) -> np.ndarray | None:
        """The hashes of the training problems, or None if their file is lost or damaged."""
        try:
            keys = np.load(self.training_keys_file, allow_pickle=False)
        except (OSError, ValueError, EOFError):
            return None
        return keys if (keys[1:] > keys[:-1]).all() else None  # they were saved rising

    @contextmanager
    def claim(self, *, resume: bool) -> Iterator[None]:
        """Holds the folder for training. The system frees the lock if the process is killed."""
        for name in (_LOCK, "config.yaml", "metrics.csv", "checkpoints", "data", "wandb"):
            inside(self.path, name)
        lock, created = FileLock(self.path / _LOCK), self.is_new or not self.path.exists()
        if resume:
            self._check_is_run()
        elif not (self.path / _LOCK).exists():
            self._check_empty()  # before a lock file is left among someone's own files
        with failing_to(f"create {self.path}", "Choose another --out."):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise UserError(f"Another run is training in {self.path} now. Choose another --out.") from None
        try:
            if not resume:
                self._check_empty()
            yield
        finally:
            unused = not self._contents()
            if unused:  # the run never began, so a corrected command finds nothing in its way
                with suppress(OSError):
                    (self.path / _LOCK).unlink()
                    if created:
                        self.path.rmdir()
            lock.release()

    @contextmanager
    def written_once(self, last: str) -> Iterator[Path]:
        """For an export, which is never replaced. The files of the given folder move here together, `last` last."""
        with self.claim(resume=False), Output(self.path, last).replacing() as staging:
            yield staging
        for name in (_LOCK, MANIFEST):
            (self.path / name).unlink(missing_ok=True)

    def _contents(self) -> list[Path]:
        return [path for path in self.path.glob("*") if path.name != _LOCK and not path.match(".*.partial")]

    def _check_is_run(self) -> None:
        """A config.yaml alone may be the user's own, which a resume would write over."""
        if not any(path.exists() for path in (self.path / _LOCK, self.checkpoint("last"), self.test_set)):
            raise UserError(
                f"{self.path} is not a run that mdm began, so there is nothing to resume. "
                f"To train with its config, pass --config {self.config} and another --out."
            )

    def _check_empty(self) -> None:
        if self.path.is_file() or self._contents():
            raise UserError(
                f"{self.path} exists, and is never overwritten. Choose another --out, or go on with --resume."
            )
