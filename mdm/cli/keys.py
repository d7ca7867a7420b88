"""The config keys as help text, written from the settings themselves."""

import json
import textwrap
from collections.abc import Iterator

from mdm.config.settings import Section, Settings


def describe_keys(*prefixes: str) -> str:
    """Each key that starts with one of the prefixes, with its default and its meaning."""

    def lines() -> Iterator[str]:
        for name, section in Settings.model_fields.items():
            fields = type(section.default).model_fields if isinstance(section.default, Section) else {}
            for key, field in fields.items():
                if f"{name}.{key}".startswith(prefixes):
                    yield f"  --{name}.{key} {json.dumps(field.default).strip(chr(34))}"
                    yield textwrap.fill(field.description or "", 100, initial_indent=" " * 8, subsequent_indent=" " * 8)

    return "config keys, with the defaults that a preset overrides:\n" + "\n".join(lines())
