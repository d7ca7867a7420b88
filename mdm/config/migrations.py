"""Brings a stored config of an earlier format up to today's, in memory.

A new option has the best default. What was stored before it gets the value under which it ran.
"""

from copy import deepcopy

from mdm.system import AnyDict

from .settings import CONFIG_FORMAT

# For each format, the values that it had without saying so: by section, or by the kind and the name of a class.
_IMPLIED: dict[int, dict[str, AnyDict]] = {
    1: {
        "trainer": {"fillers": "each"},
        "evaluation": {"reveal_fillers": True},
        "task countdown": {"avoid_public_tests": False},
        "denoiser pretrained": {"dtype": "float32", "store_frozen": True},
        "masking mgdm": {"per_problem": True},
    },
    2: {"evaluation": {"settle": False}, "task program": {"any_order": False}, "task text": {"ignore_columns": ["*"]}},
}


def upgraded_config(config: AnyDict) -> AnyDict:
    """`config` has nested keys. One without a format number is the user's own, and is taken as it is."""
    config = deepcopy(config)
    for number in range(config.get("format", CONFIG_FORMAT), CONFIG_FORMAT):
        config["format"] = number + 1
        for place, implied in _IMPLIED[number].items():
            name, _, chosen = place.partition(" ")
            section = config.get(name, {})
            if not chosen or section.get("name") == chosen:
                config[name] = implied | section
        config.get("trainer", {}).pop("cuda_graphs", None)
    return config
