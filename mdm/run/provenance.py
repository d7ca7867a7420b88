"""Where a set of weights came from, and the one comparison that runs whenever they are opened."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from mdm.config.building import hub_models, training_plugins
from mdm.config.identity import differences, identity
from mdm.config.registry import BUILT_IN
from mdm.config.settings import Settings
from mdm.data.cache import remembered_digest
from mdm.system import AnyDict, UserError, allows_changes, warn
from mdm.system.hub import files_of

# Files may move or be saved again, since the training problems themselves are compared. A test set may grow.
_FREE_KEYS = ("data.train_file", "data.test_file", "data.test_size", "data.stratum_size")


class Provenance(TypedDict):
    """What a checkpoint records beside its settings."""

    run_id: str
    source: str  # "generated", or the names of the training files
    size: int  # training problems
    skipped: int  # invalid problems in the training file
    digest: str  # of the training problems
    tiers: AnyDict | None
    steps_before: int  # taken under earlier Trainers, which Lightning's `global_step` does not count
    solver_supervised: bool  # whether a masking has read the oracle's order, in this run or one that it started from
    verifier_used: bool  # likewise, whether one has asked the task's verifier
    shows_candidates: bool  # as its masking declares, which need not be loaded to evaluate
    masking_description: str | None
    contents: dict[str, str]  # hashes of files by config key, and of plug-ins by "KIND NAME"
    changes: list[str]  # the differences that were accepted with --allow-changes


def new_provenance() -> Any:
    """That of weights which have not been trained."""
    return Provenance(
        run_id=secrets.token_hex(6),
        source="none",
        size=0,
        skipped=0,
        digest="",
        tiers=None,
        steps_before=0,
        solver_supervised=False,
        verifier_used=False,
        shows_candidates=False,
        masking_description=None,
        contents={},
        changes=[],
    )


def model_contents(settings: Settings) -> dict[str, str]:
    """The hashes of the plug-ins and of the Hugging Face models, as they are now. On the Hub, a commit is enough."""
    contents = training_plugins(settings)
    for key, name in hub_models(settings):
        kind = key.partition(".")[0]
        if Path(name).is_dir():
            contents[key] = _digest(*files_of(name, None, with_weights=kind == "denoiser").values())
        elif not Path(name).is_absolute():  # or else it is a folder that is gone, as loading it will say
            contents[key] = f"{name} at {getattr(settings, kind).options.get('revision')}"
    return contents


def data_contents(settings: Settings) -> dict[str, str]:
    """The hashes of the files of problems, as they are now. One that is gone has no entry."""
    named = {"data.train_file": settings.data.train_files, "data.test_file": [settings.data.test_file or ""]}
    files = {key: list(map(Path, names)) for key, names in named.items()}
    return {key: _digest(*paths) for key, paths in files.items() if paths and all(map(Path.is_file, paths))}


def plugins_among(contents: dict[str, str]) -> dict[str, str]:
    return {key: digest for key, digest in contents.items() if key.partition(" ")[0] in BUILT_IN}


def inherited(earlier: Provenance, own: Provenance, changes: Sequence[str] = ()) -> Any:
    """The part of a provenance that weights never lose, however they are trained further."""
    return {
        "solver_supervised": earlier["solver_supervised"] or own["solver_supervised"],
        "verifier_used": earlier["verifier_used"] or own["verifier_used"],
        "changes": list(dict.fromkeys([*earlier["changes"], *own["changes"], *changes])),
    }


def compare(
    subject: object, before: tuple[Settings, dict[str, str]], now: tuple[Settings, dict[str, str]], *free_keys: str
) -> list[str]:
    """Sets the settings and hashes that weights were made with against today's, but for those in `free_keys`.

    A difference is refused by name. Under --allow-changes the differences are returned, for the provenance.
    """
    free = (*_FREE_KEYS, *free_keys)
    compared = {
        key: value
        for key, value in identity(*before).items()
        if not key.removeprefix("the content of ").startswith(free)
    }
    changes = differences(compared, identity(*now))
    if changes and not allows_changes():
        raise UserError(
            f"{subject} was made as another experiment: {'; '.join(changes)}. Undo that, or start a new run. "
            "To go on all the same, pass --allow-changes, and every later result will say so."
        )
    for change in changes:
        warn(f"Going on, although {change}.")
    return changes


def _digest(*files: Path) -> str:
    digests = list(map(remembered_digest, files))
    return (digests[0] if len(digests) == 1 else hashlib.sha256(str(sorted(digests)).encode()).hexdigest())[:16]
