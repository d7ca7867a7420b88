"""Hooks for MkDocs. The pages link to files of the repository, and these make those links work in the site."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: Any) -> Files:
    """The README is the first page, and the changelog and the examples come along."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(
        File.generated(
            config, "index.md", content=readme.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")
        )
    )
    files.append(File.generated(config, "changelog.md", abs_src_path=str(ROOT / "CHANGELOG.md")))
    for example in ROOT.glob("examples/*.py"):
        uri = f"examples/{example.name}"
        files.append(File.generated(config, uri, abs_src_path=str(example), inclusion=InclusionLevel.INCLUDED))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../examples/", "](examples/").replace("](../CHANGELOG.md", "](changelog.md")
