"""Brings a checkpoint of an earlier format up to today's, in memory. The file is left as it is."""

import ast
from contextlib import suppress
from pathlib import Path

from mdm.config.code import code_digest
from mdm.config.registry import BUILT_IN, description_of, lookup
from mdm.system import AnyDict, UserError

from .folder import RunFolder
from .provenance import new_provenance


def from_format_2(own: AnyDict) -> None:
    """Adds to the key `mdm` what format 2 did not record. Nothing else knows those gaps."""
    masking = own["settings"] and own["settings"]["masking"]["name"]
    gaps = new_provenance() | {"shows_candidates": masking == "deduce"}
    if masking in BUILT_IN["masking"]:
        gaps["masking_description"] = description_of(lookup("masking", masking))
    record = own["record"] = gaps | own["record"]
    record["contents"] |= todays_digests(record.pop("plugins", {}))
    own.setdefault("seen", {})
    own["best_score"] = own.get("best_score") or None  # with nothing solved, today's score is minus the loss
    if own["training"]:
        own["training"]["pending_figures"] = {}


def todays_digests(plugins: dict[str, str]) -> dict[str, str]:
    """Format 2 hashed a plug-in's code as `ast.unparse` writes it. One that is still the same gets today's hash."""
    digests = dict(plugins)
    for key, digest in plugins.items():
        with suppress(UserError):  # it is not loaded
            cls = lookup(*key.split(" ", 1))
            if digest == code_digest(cls, with_built_in=False, spell=ast.unparse):
                digests[key] = str(code_digest(cls, with_built_in=False))
    return digests


def from_format_1(old: AnyDict, path: Path) -> AnyDict:
    """Format 1 was not Lightning's, and left the settings to the config.yaml of its run."""
    folder = RunFolder.holding(path)
    settings = None if folder is None else folder.settings()
    record = dict(old["record"])
    networks = {"denoiser": old["weights"], "ema": old["ema"] or {}}
    return {
        "pytorch-lightning_version": "2.6.0",
        "epoch": 0,
        "global_step": old["step"],
        "state_dict": {f"{name}.{key}": value for name, state in networks.items() for key, value in state.items()},
        "optimizer_states": [old["optimizer"]],
        "lr_schedulers": [],
        "mdm": {
            "format": 2,
            "settings": settings and settings.model_dump(mode="json"),
            "vocabulary": record.pop("vocabulary"),
            "record": record,
            "best_score": old["best_score"],
            "training": {
                "masking": old["masking"],
                "pending_loss": old["pending_loss"] if settings else 0.0,
                "pending_steps": old["step"] % settings.trainer.log_every_n_steps
                if settings and old["pending_loss"]
                else 0,
                "hardware": old["hardware"],
                "cost": old.get("effort"),
            },
        },
    }
