"""Writing files: a crash or a full disk never leaves half of one, and we replace only what we wrote."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import RunFailure, UserError, failing_to

MANIFEST = ".mdm-written.json"  # in a folder of results: the hash of each file that mdm wrote there
# The first releases kept no manifest. This is how their results, audits, studies and reports begin.
_EARLIER_RELEASE = re.compile(
    rb'\A\{\s*"format": ?1,\s*("task":[^,]*,\s*"preset"|"subject"|"name":.*,"failed")'
    rb"|img-src data:; style-src 'unsafe-inline'; script-src 'sha256-"
)


def writing(path: Path) -> AbstractContextManager[None]:
    remedy = (
        "What was saved before is intact. Make room or choose another place, then run the command again (with "
        "--resume, if it was training)."
    )
    return failing_to(f"write {path}", remedy, RunFailure)


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Writes a sibling file, forces it to disk and renames it, so `path` is always whole: old or new."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.unlink(missing_ok=True)  # a link of that name must not be written through
            with partial.open("xb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class Output:
    """The files that a command writes into a folder, which may hold the user's files too.

    Call `check` before the work, and write within `replacing` after it.
    """

    folder: Path
    last: str  # the file that marks completion: it is removed first and written last
    others: Sequence[str] = ()  # the other files and folders that the command writes, or makes out of date

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Refuses if writing would replace one of the command's `inputs`, or anything that mdm did not write."""
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"{self.folder} is a file, and not a folder. Choose another --out.")
        ours = self.written()
        for source in inputs:
            if source.exists() and any(source.samefile(path) for path in ours):
                raise UserError(f"{source} is this command's input, and would be overwritten. Choose another --out.")
        listed = self._manifest()
        for name in (self.last, *self.others):
            entry = self.folder / name
            if entry.is_symlink() or (_files_in(entry) and not any(path.is_relative_to(entry) for path in ours)):
                raise self._refusal(entry)
            for path in _files_in(entry):
                if self._name_of(path) in listed and path not in ours:
                    raise self._refusal(path)
        with failing_to(f"write to {self.folder}", "Choose another --out."):
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    def written(self) -> list[Path]:
        """The files that are there as mdm wrote them, with `last` first."""
        listed, last = self._manifest(), self.folder / self.last
        files = [path for name in (self.last, *self.others) for path in _files_in(self.folder / name)]
        is_earlier = self.last not in listed and last.is_file() and _EARLIER_RELEASE.search(last.read_bytes()[:2000])

        def is_ours(path: Path) -> bool:
            if (digest := listed.get(self._name_of(path))) is not None:
                # A results.json that was cut off may be replaced, and one that the user has edited may not.
                is_cut_off = path == last and path.suffix == ".json" and not path.read_bytes().rstrip().endswith(b"}")
                return is_cut_off or digest == file_digest(path)
            is_figure = path.match("*-files/*/*") and path.suffix in (".pdf", ".csv", ".tex")
            return bool(is_earlier) and (path.parent == self.folder or is_figure)

        return [path for path in files if not path.is_symlink() and is_ours(path)]

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields a place to write to. Only once all is written there does it replace what was `written` before."""
        self.check()
        staging = inside(self.folder, f".{self.last}.partial")
        try:
            with writing(self.folder):
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
            try:
                yield staging
                with writing(self.folder):
                    self._move_in(staging)
            except RunFailure as failure:
                raise RunFailure(str(failure).replace(str(staging), str(self.folder))) from failure
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _move_in(self, staging: Path) -> None:
        old = self.written()
        new = {path.relative_to(staging).as_posix(): file_digest(path) for path in _files_in(staging)}
        for name in new:
            if (path := inside(self.folder, name)).exists() and path not in old:
                raise self._refusal(path)
        outdated = set(map(self._name_of, old))
        kept = {name: digest for name, digest in self._manifest().items() if name not in outdated}
        write_json(staging / MANIFEST, kept | new)

        for path in old:  # nothing from here on needs room on the disk
            path.unlink()
        for parent in sorted({up for name in outdated for up in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):  # it holds a file of the user's
                (self.folder / parent).rmdir()
        for name in [MANIFEST, *sorted(new, key=lambda name: name == self.last)]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.folder / name)

    def _manifest(self) -> dict[str, str]:
        try:
            return dict(json.loads((self.folder / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _refusal(self, path: Path) -> UserError:
        cause = "it has changed since mdm wrote it" if self._name_of(path) in self._manifest() else "it is not mdm's"
        return UserError(f"{path} would be replaced, and {cause}. Move it away, or choose another --out.")


def inside(folder: Path, name: str | Path) -> Path:
    """`folder / name`, to write to. A folder may have come from someone else, so no link may lead out of it."""
    path = folder / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise UserError(f"{path} is a link that leads out of {folder}, and mdm writes through none. Remove the link.")
    return path


def file_digest(path: Path) -> str:
    with failing_to(f"read {path}"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files_in(path: Path) -> list[Path]:
    """The file itself, or all those beneath a folder. A link counts as a file, and is not followed."""
    if path.is_dir() and not path.is_symlink():
        return [file for child in sorted(path.iterdir()) for file in _files_in(child)]
    return [path] if os.path.lexists(path) else []


def is_intact_zip(path: Path) -> bool:
    """Whether every member of an archive, such as one that torch saved, has its checksum. Torch does not look."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # the reader raises all manner of things
        return False


def read_json(path: Path, *, by_line: bool = False) -> Any:
    with failing_to(f"read {path}"), suppress(ValueError):
        content = path.read_bytes()
        return [json.loads(line) for line in content.splitlines() if line.strip()] if by_line else json.loads(content)
    raise UserError(f"{path} is damaged or cut off. Run the command that wrote it again.")


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_atomically(path, f"{json.dumps(value, indent=indent, default=float, allow_nan=False)}\n".encode())


def write_json_lines(path: Path, lines: Iterable[Mapping[str, Any]], format_number: int) -> None:
    texts = (json.dumps({"format": format_number, **line}, default=float) for line in lines)
    write_atomically(path, (f"{text}\n".encode() for text in texts))


def check_format(stored: Any, supported: int, path: str | Path) -> None:
    number = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(number, int) or number < 1:
        raise UserError(f"{path} has no valid format number, so mdm did not write it.")
    if number > supported:
        raise UserError(
            f"{path} has format {number}, and this version of mdm reads up to {supported}. Upgrade mdm-reasoning."
        )


def file_name(label: str) -> str:
    """The label itself if that is safe on any file system, and otherwise a form that no other label shares."""
    plain = re.sub(r"[^a-z0-9_.=-]+", "-", label.lower()).strip("-.")[:60]
    return label if label and plain == label else f"{plain or 'label'}-{zlib.crc32(label.encode()):08x}"
