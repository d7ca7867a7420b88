"""Whether two settings are the same experiment."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mdm.config import registry
from mdm.config.resolve import COMPONENTS, flatten
from mdm.config.settings import REPORTING_KEYS, Settings
from mdm.system.errors import UserError

# These leave the experiment as it is. The training file may move, because its problems are compared.
_FREE = (
    "evaluation.decoders",
    "evaluation.batch_size",
    *REPORTING_KEYS,
    "wandb.",
    "masking_options.",
    "data.train_file",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
    "trainer.compile",
    "trainer.cuda_graphs",
    "trainer.replay",
    "trainer.accumulate_grad_batches",
    "trainer.save_interval",
    "trainer.snapshot_interval",
    "trainer.enable_progress_bar",
)


def changed_settings(stored: Settings, given: Settings, *, within: tuple[str, ...] = ("",)) -> str:
    """The differences that make another experiment, in words; empty if there are none.

    Only the keys that begin with one of `within` are compared.
    """
    before, now = (
        {key: value for key, value in complete_keys(s).items() if key.startswith(within) and not key.startswith(_FREE)}
        for s in (stored, given)
    )
    return differences(before, now)


def complete_keys(settings: Settings) -> dict[str, Any]:
    """Every dotted key. An option that a class gained after the settings were stored has its default."""
    values = settings.model_dump()
    for kind in COMPONENTS:
        part = getattr(settings, kind)
        with suppress(UserError):  # its class is not loaded
            values[kind] |= registry.complete_options(kind, part.name, part.options)
    return flatten(values)


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    return "; ".join(f"{key} was {before.get(key)!s:.80} and is now {now.get(key)!s:.80}" for key in keys)
