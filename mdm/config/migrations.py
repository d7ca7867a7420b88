"""Brings a stored config of an earlier format up to today's, in memory.

A new option has the best default. What was stored before it gets the value under which it ran.
"""

from copy import deepcopy
from typing import Any

# By section, or by the kind and the name of a class: the values that format 1 had without saying so.
_IMPLIED_BY_FORMAT_1: dict[str, dict[str, Any]] = {
    "trainer": {"fillers": "each"},
    "evaluation": {"reveal_fillers": True},
    "task countdown": {"avoid_public_tests": False},
    "denoiser pretrained": {"dtype": "float32", "store_frozen": True},
    "masking mgdm": {"per_problem": True},
}


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """`config` has nested keys. One without a format number is the user's own, and is taken as it is."""
    if config.get("format") != 1:
        return config
    config = deepcopy(config) | {"format": 2}
    for place, implied in _IMPLIED_BY_FORMAT_1.items():
        name, _, chosen = place.partition(" ")
        section = config.get(name, {})
        if isinstance(section, dict) and (not chosen or section.get("name") == chosen):
            config[name] = implied | section
    if isinstance(config["trainer"], dict):
        config["trainer"].pop("cuda_graphs", None)
    return config
