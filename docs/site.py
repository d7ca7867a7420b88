"""Hooks for MkDocs. They generate the references from the code, and make links to the repository's files work."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel
from pydantic_core import PydanticUndefined

import mdm
from mdm.config import registry
from mdm.config.settings import Section, Settings

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    """The README is the first page, and the changelog and the examples come along."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme.replace("](CHANGELOG.md", "](changelog.md")))
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    for example in ROOT.glob("examples/*.py"):
        uri = f"examples/{example.name}"
        files.append(File.generated(config, uri, abs_src_path=str(example), inclusion=InclusionLevel.INCLUDED))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    replacements = {
        "<!-- options -->": "\n".join([*config_keys(), *options_of_parts()]),
        "<!-- names -->": "\n".join(f"::: mdm.{name}" for name in vars(mdm)["__all__"]),
        "](../examples/": "](examples/",
        "](../CHANGELOG.md": "](changelog.md",
    }
    for old, new in replacements.items():
        markdown = markdown.replace(old, new)
    return markdown


def config_keys() -> Iterator[str]:
    yield "## Config keys\n\n| Key | Default | Meaning |\n|---|---|---|"
    for name, field in Settings.model_fields.items():
        is_section = isinstance(field.default, Section)
        fields = {f"{name}.{key}": each for key, each in type(field.default).model_fields.items()} if is_section else {}
        for key, each in (fields or {name: field}).items():
            if each.description:
                yield f"| `{key}` | {_value(each.default)} | {each.description} |"


def options_of_parts() -> Iterator[str]:
    """An option that several parts share is explained under the first."""
    shown = set[str]()
    for kind, parts in registry.BUILT_IN.items():
        yield f"\n## {kind.capitalize()}s"
        for name in parts:
            part = registry.lookup(kind, name)
            yield f"\n### The {kind} `{name}`\n\n{(inspect.getdoc(part) or '').partition('Options:')[0]}\n"
            defaults = {} if kind == "layout" else registry.defaults_of(kind, name)
            left = {option: f"`{option}` ({_value(default)})" for option, default in defaults.items()}
            for options, meaning in _explained(part):
                if meaning not in shown and left.keys() >= set(options):
                    shown.add(meaning)
                    yield f"- {', '.join(map(left.pop, options))}: {meaning}"
            if left:
                yield f"\nIt also takes {', '.join(left.values())}."


def _explained(part: type) -> Iterator[tuple[list[str], str]]:
    """Each entry under `Options:` in the docstrings of the class and its parents: the names, and their meaning."""
    for owner in part.__mro__:
        listed = inspect.cleandoc(vars(owner).get("__doc__") or "").partition("Options:")[2]
        for names, meaning in re.findall(r"^ {4}([\w, ]+): (.*(?:\n {8}.*)*)", listed, re.MULTILINE):
            yield names.split(", "), " ".join(meaning.split())


def _value(default: Any) -> str:
    return "required" if default is PydanticUndefined else f"`{json.dumps(default)}`"
