"""The module's own key in a Lightning checkpoint."""

from typing import Any

from mdm.config.settings import Settings
from mdm.problem.layout import Layout
from mdm.run.checkpoint import FORMAT, OwnPart, RunMetadata
from mdm.system.errors import UserError
from mdm.training.fit import Fit

_UNTRAINED = RunMetadata(run_id="", source="none", size=0, skipped=0, digest="", tiers=None)


def add_own_part(
    checkpoint: dict[str, Any], settings: Settings, layout: Layout, record: RunMetadata | None, fit: Fit | None
) -> None:
    own: OwnPart = {
        "format": FORMAT,
        "settings": (fit.settings if fit else settings).model_dump(mode="json"),
        "vocabulary": list(map(str, layout.token_ids)),
        "record": record or _UNTRAINED,
        "training": fit.progress() if fit else None,
    }
    checkpoint["mdm"] = {**checkpoint.get("mdm", {}), **own}  # a run folder's callback has added its best score


def check_fits(checkpoint: dict[str, Any], layout: Layout) -> RunMetadata:
    """Returns the checkpoint's record."""
    if checkpoint["mdm"]["vocabulary"] != list(layout.token_ids):
        raise UserError("The checkpoint has another vocabulary than this module's task and layout.")
    return checkpoint["mdm"]["record"]
