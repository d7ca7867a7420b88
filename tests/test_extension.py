"""Users' own classes, and the package as it is once installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from processes import Job
from tiny import ROOT, TINY, tiny_config

import mdm
from mdm.config import registry

COLOURING, HARD_FIRST = ROOT / "examples/graph_colouring.py", ROOT / "examples/hard_first_masking.py"

OWN_PARTS = """
import torch
import mdm

@mdm.register("leftmost")
class Leftmost(mdm.Decoder):
    def priority(self, state, logits):
        return -torch.arange(logits.shape[1]).float().expand(len(logits), -1)

@mdm.register("lookup")
class Lookup(mdm.Denoiser):
    def __init__(self, specification, scale=1.0):
        super().__init__(specification)
        self.scale, self.table = scale, torch.nn.Embedding(19, specification.vocabulary_size)

    def forward(self, inputs, window):
        return self.scale * self.table(inputs.context.sum(dim=-1))[:, window]
"""


def test_the_example_task_learns_and_is_credited_for_any_right_answer():
    model = {"denoiser": {"layers": 2, "width": 48, "qk_norm": True}, "trainer.max_steps": 300, "task": "colouring"}
    data = {"data": {"train_size": 1500, "test_size": 100, "validation_size": 10, "stratum_size": 5}}
    natural = mdm.train(overrides=model | data, plugins=[COLOURING]).results()["rows"][0]
    assert natural["solved"] > natural["exact_match"]
    assert natural["solved"] > 0.5  # a random colouring is proper about one time in eight


@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_the_example_masking_trains_and_evaluates(precision):
    overrides = {"masking": "hard_first", "masking.randomness": "0.5", "trainer.precision": precision}
    run = mdm.train(TINY, overrides=overrides, plugins=[HARD_FIRST])
    assert run.results()["config"]["masking"] == {"name": "hard_first", "randomness": 0.5}
    assert all(norm.weight.std() > 0 for norm in (run.denoiser.norm, run.denoiser.blocks[0].attention_norm))


def test_own_decoders_and_denoisers_come_from_a_plugin():
    Path("parts.py").write_text(OWN_PARTS)
    overrides = {"denoiser": "lookup", "denoiser.scale": "2", "evaluation.decoders": ["leftmost"]}
    run = mdm.train([TINY | {"denoiser": {}}], overrides=overrides, plugins=["parts.py"])
    assert run.denoiser.scale == 2.0
    assert [step.position for step in run.decode("1+1", decoder="leftmost").steps] == [0, 1, 2, 3, 4]


def test_opening_a_run_imports_its_plugin_only_when_it_is_named():
    Path("mine.py").write_text(COLOURING.read_text() + "\nopen('imported', 'w').close()\n")
    small = ["--config", tiny_config(), "--task", "colouring", "--layout", "sequence", "--trainer.max_steps", 2]
    Job("train", *small, "--plugin", "mine.py", "--out", "run", "--skip-evaluation").succeed()
    Path("imported").unlink()
    shutil.copy("mine.py", "run")
    job = Job("evaluate", "run")
    assert job.wait() == [2]
    assert "pass --plugin FILE.py" in job.output
    assert not Path("imported").exists()
    assert "natural" in Job("evaluate", "run", "--plugin", "mine.py").succeed()


def test_an_installed_entry_point_needs_no_flag(tmp_path, monkeypatch):
    Path("their_package.py").write_text("from mdm.tasks.addition import Addition\nclass Sums(Addition): pass")
    Path("theirs-1.dist-info").mkdir()
    Path("theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1")
    Path("theirs-1.dist-info/entry_points.txt").write_text("[mdm.tasks]\nsums = their_package:Sums")
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.build("task", "sums", {"digits": "7"}).digits == 7


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import mdm\n1 / 0", "bad.py, line 2 failed: ZeroDivisionError"),
        ("import mdm\n@mdm.register('maze')\nclass Mine(mdm.Task): pass", "named 'maze' already"),
        ("import mdm\n@mdm.register('checked')\nclass Mine(mdm.Decoder): pass", "named 'checked' already"),
        ("import mdm\n@mdm.register('bad')\nclass Mine: pass", "must subclass"),
        (
            "import mdm\n@mdm.register('bad')\nclass Mine(mdm.Task): pass",
            "must define answer_length, edges, prompt_length",
        ),
    ],
)
def test_a_faulty_plugin_is_explained(cli, code, message):
    Path("bad.py").write_text(code)
    status, _, err = cli("generate", "bad", "--count", 1, "--plugin", "bad.py")
    assert status == 2
    assert message in err


def test_the_wheel_trains_in_a_folder_with_the_users_own_tasks_module(tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, "source", ignore=ignored)
    install = ["pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", "site", "./source"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    shutil.rmtree("source")
    packaged = {path.relative_to("site/mdm").as_posix() for path in Path("site/mdm").rglob("*")}
    sources = [path for folder in ("mdm", "tasks", "configs") for path in (ROOT / folder).rglob("*")]
    expected = {p.relative_to(ROOT).as_posix().removeprefix("mdm/") for p in sources if p.suffix in (".py", ".yaml")}
    assert expected <= packaged

    Path("tasks.py").write_text("raise SystemExit('the wrong tasks module')")
    flags = "--trainer.max_steps 2 --task.digits 3 --data.train_size 50 --data.test_size 5 --data.stratum_size 0"
    code = "import mdm.cli, mdm.tasks; print(mdm.tasks.__file__); raise SystemExit(mdm.cli.main())"
    command = [sys.executable, "-c", code, "train", "--config", "addition", *flags.split()]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": "site"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "site/mdm/tasks" in done.stdout
    assert "natural" in done.stdout


def test_a_plugin_does_not_replace_another_of_its_name(cli):
    for name, sign in (("first", "+"), ("second", "-")):
        Path(f"{name}.py").write_text(
            f"import mdm\n@mdm.register('twin')\nclass Twin(mdm.Decoder):\n    priority = lambda _, s, x: {sign}x"
        )
    status, _, err = cli("generate", "addition", "--count", 1, "--plugin", "first.py", "--plugin", "second.py")
    assert status == 2
    assert f"named 'twin' already, from {Path('first.py').resolve()}" in err
    shutil.copy("first.py", "copy.py")
    assert cli("generate", "addition", "--count", 1, "--plugin", "copy.py")[0] == 0
