"""Brings a checkpoint of an earlier format up to today's, in memory. The file is left as it is."""

from pathlib import Path
from typing import Any

from mdm.config.registry import BUILT_IN, description_of, lookup
from mdm.run.folder import RunFolder


def fill_gaps(own: dict[str, Any]) -> None:
    """Adds what earlier releases did not record under the key `mdm`. Nothing else knows those gaps."""
    own.setdefault("seen", {})
    record = own["record"] = {"solver_supervised": False, "plugins": {}, "contents": {}} | own["record"]
    if "masking_description" not in record:
        name = own["settings"] and own["settings"]["masking"]["name"]
        is_known = name in BUILT_IN["masking"]
        record["masking_description"] = description_of(lookup("masking", name)) if is_known else None


def from_format_1(old: dict[str, Any], path: Path) -> dict[str, Any]:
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
