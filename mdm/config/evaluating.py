"""An evaluation's overrides, resolved once into settings and a choice of test set."""

import re
from dataclasses import dataclass
from pathlib import Path

from mdm.system import AnyMapping, UserError

from .building import hub_models
from .resolve import flatten, override
from .settings import EVALUATION_KEYS, TEST_SET_KEYS, Settings

# An evaluation takes its hardware from the machine that it runs on, not from the one that trained.
_THIS_MACHINE = {"trainer.accelerator": "auto", "trainer.devices": 1, "trainer.num_nodes": 1}


@dataclass(frozen=True)
class TestSetChoice:
    """Which problems to evaluate on. The default is the run's own test set."""

    name: str = ""  # for the folder of the results
    file: Path | None = None
    has_own_percentiles: bool = False  # so the strata that were cut in training do not apply


def settings_to_evaluate(stored: Settings, overrides: AnyMapping) -> tuple[Settings, TestSetChoice]:
    """A run's settings under overrides, which may change the test set, the decoders and the hardware."""
    overrides = flatten(overrides)
    settings = override(stored, {**_THIS_MACHINE, **overrides})
    for key, _ in hub_models(stored):  # a model may have moved, and its hash shows whether it is the same
        overrides.pop(key, None)
    for key in overrides:
        if not key.startswith(EVALUATION_KEYS):
            raise UserError(f"{key} belongs to training, and cannot be changed in an evaluation.")
    changes = {key: value for key, value in overrides.items() if key.startswith(TEST_SET_KEYS)}
    file = Path(changes["data.test_file"]) if changes.get("data.test_file") else None
    if file:
        name = Path(file.name.removesuffix(".gz")).stem[:60] or "file"
    else:
        name = re.sub(r"[^A-Za-z0-9_.=,-]", "", "-".join(f"{k}={v}" for k, v in sorted(changes.items())))[:200]
    return settings, TestSetChoice(name, file, "data.percentiles" in changes)
