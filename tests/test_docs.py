"""The manual's commands run, and its generated parts are whole."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import ROOT

import mdm
import mdm.testing
from mdm.config import registry

SHORT = "--trainer.max_steps 2 --data.train_size 50 --data.validation_size 2 --data.test_size 2 --data.stratum_size 1"
FURTHER_FLAGS = {"train": [*SHORT.split(), "--data.extra=null", "--evaluation.report=false"], "study": ["--dry-run"]}
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("tutorial", "your-file", "revision", "recipes", "extending"))]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_runs(cli, page):
    """As it is written, but training is cut short, and `make`, `pip` and a study only say what they would do."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    assert len(lines) >= 2
    for line in lines:
        command, _, file = line.partition(" > ")
        program, *words = shlex.split(command, comments=True)
        if program == "mdm":
            status, output, errors = cli(*words, *FURTHER_FLAGS.get(words[0], ()))
            assert status == 0, errors
        elif program in ("source", "pip"):
            assert words in ([".venv/bin/activate"], ["install", "."])
        else:
            start = {"python": [sys.executable], "make": ["make", "--dry-run", "-C", ROOT]}[program]
            output = subprocess.run([*start, *words], check=True, capture_output=True, text=True).stdout
        if file:
            Path(file.split()[0]).write_text(output)


def test_the_python_of_the_readme_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    short = {"trainer.max_steps": 2, "data.train_size": 50, "data.test_size": 2, "data.stratum_size": 1}
    exec(code.replace("overrides={", f"overrides={short} | {{"), {})
    assert "confidence" in capsys.readouterr().out


def test_the_example_layout_keeps_the_contract(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from graph_layout import Graph

    mdm.testing.check_task(Graph())


def test_the_reference_has_every_public_name_part_and_key():
    generate = runpy.run_path(str(ROOT / "docs/site.py"))["on_page_markdown"]
    names, options = (generate((ROOT / f"docs/{page}.md").read_text(encoding="utf-8")) for page in ("api", "options"))
    assert [name for name in mdm.__all__ if f"::: mdm.{name}\n" not in names] == []
    assert all(f"The {kind} `{name}`" in options for kind, parts in registry.BUILT_IN.items() for name in parts)
    assert "| `data.batch_size` | `32` | Problems in an optimiser step" in options


def test_the_manual_has_at_most_18000_words():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert 10_000 < sum(len(page.read_text(encoding="utf-8").split()) for page in pages) <= 18_000
