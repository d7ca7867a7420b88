"""The manual's commands run, and its lists are complete."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import ROOT

import mdm
import mdm.testing

SHORT = "--trainer.max_steps 2 --data.train_size 50 --data.validation_size 2 --data.test_size 2 --data.stratum_size 1"
FURTHER_FLAGS = {"train": [*SHORT.split(), "--evaluation.report=false"], "study": ["--dry-run"]}


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/layouts.md"])
def test_every_command_runs(cli, page):
    """As it is written, but training is cut short, and `make` and a study only say what they would do."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    lines = "".join(blocks).splitlines()
    assert len(lines) >= 2
    for line in lines:
        command, _, file = line.partition(" > ")
        program, *words = shlex.split(command, comments=True)
        if program == "mdm":
            status, output, errors = cli(*words, *FURTHER_FLAGS.get(words[0], ()))
            assert status == 0, errors
        elif program == "source":
            assert words == [".venv/bin/activate"]
        else:
            start = {"python": [sys.executable], "make": ["make", "--dry-run", "-C", ROOT]}[program]
            output = subprocess.run([*start, *words], check=True, capture_output=True, text=True).stdout
        if file:
            Path(file.split()[0]).write_text(output)


def test_the_example_layout_keeps_the_contract(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from graph_layout import Graph

    mdm.testing.check_task(Graph())


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in mdm.__all__ if f"::: mdm.{name}\n" not in reference] == []
