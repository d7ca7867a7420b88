"""`make gpu`, rehearsed on the CPU."""

import json
from pathlib import Path

import pytest
from tiny import ROOT


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import gpu

    return gpu


def test_the_stages_resume_and_leave_one_file_with_the_published_figures(gpu, capsys):
    words = ["--rehearse", "--work", "work", "--out", "gpu.json"]
    assert gpu.main([*words, "--stages", "1"]) == 0
    assert list(json.loads(Path("gpu.json").read_text())["stages"]) == ["paper/addition"]
    capsys.readouterr()
    assert gpu.main(words) == 0
    assert "Stage 1: tests" in capsys.readouterr().out

    text = Path("gpu.json").read_text()
    found = json.loads(text)
    assert [stage["state"] for stage in found["stages"].values()] == ["passed"] * 4
    assert found["machine"]["device"] == "CPU (rehearsal)"
    published = {run["masking"]: run["rows"][2]["published"] for run in found["paper/addition"]}
    assert published == {"uniform": 0.992, "papl": 0.026, "puma": 0.908}
    assert [run["steps"] for run in found["paper/addition"]] == [6] * 3
    assert str(Path.cwd()) not in text


def test_training_that_runs_out_of_time_goes_on_in_the_next_stage_and_a_failure_is_recorded(gpu, monkeypatch):
    Path("slow.py").write_text(
        "import pathlib, time\nmark = pathlib.Path('begun')\nif not mark.exists(): mark.touch(); time.sleep(600)"
    )
    monkeypatch.setattr(gpu, "ROOT", Path.cwd())
    monkeypatch.setattr(gpu, "_commands", lambda *_: {"tests": ["no_such_module"], "paper/addition": ["slow"]})
    monkeypatch.setattr(gpu, "STAGE", 3)
    assert gpu.main(["--rehearse", "--out", "gpu.json"]) == 1
    stages = json.loads(Path("gpu.json").read_text())["stages"]
    assert [stage["state"] for stage in stages.values()] == ["failed", "passed"]
    assert stages["paper/addition"]["seconds"] >= 3
