"""The hashes of the files and the code that settings name. With the settings, they are a run's identity."""

from collections.abc import Mapping
from pathlib import Path

from mdm.config.building import pretrained_parts, revision_of, training_plugins
from mdm.config.settings import Settings
from mdm.run.folder import RunFolder
from mdm.system.errors import UserError
from mdm.system.hub import vocabulary_digest
from mdm.system.storage import file_digest


def contents_of(settings: Settings) -> dict[str, str]:
    """By config key, or by "KIND NAME" for a plug-in, as they are now. A file that is gone has no entry."""
    source = RunFolder(Path(settings.init_from or ""))
    candidates = (source.path, source.checkpoint("best"), source.checkpoint("last"), source.export)
    weights = next((path for path in candidates if settings.init_from and path.is_file()), None)
    return (
        data_contents(settings)
        | _digests({"init_from": weights})
        | training_plugins(settings)
        | _vocabularies(settings)
    )


def data_contents(settings: Settings) -> dict[str, str]:
    return _digests({"data.train_file": settings.data.train_file, "data.test_file": settings.data.test_file})


def check_vocabularies(stored: Mapping[str, str], settings: Settings) -> None:
    """Weights mean nothing with other tokens than they were trained with."""
    for key, digest in _vocabularies(settings).items():
        if stored.get(key, digest) != digest:
            raise UserError(f"The {key} has changed since the model was trained. Put the earlier one back.")


def _vocabularies(settings: Settings) -> dict[str, str]:
    parts = pretrained_parts(settings).items()
    return {f"vocabulary of {key}": vocabulary_digest(name, revision_of(settings, key)) for key, name in parts}


def _digests(files: Mapping[str, str | Path | None]) -> dict[str, str]:
    return {key: file_digest(Path(file))[:16] for key, file in files.items() if file and Path(file).is_file()}
