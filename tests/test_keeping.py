"""Whole commands keep the user's files, send nothing private along, and notice what has changed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from processes import last_logged_step, wait_for
from texts import QUICK, pairs, pretrained, save_bert, write
from tiny import TINY, assert_same_weights, tiny_config

import mdm

HEADER = ["prompt", "answer"]


@pytest.fixture
def run(tiny_run):
    return Path(shutil.copytree(tiny_run, "run"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("own", "command"),
    [
        ("mine/results.json", "evaluate run --out mine"),
        ("mine/report-files/notes.txt", "evaluate run --out mine"),
        ("mine/paper-files/figure.pdf", "report run --out mine/paper.html"),
        ("mine/paper.html", "report run --out mine/paper.html"),
        ("mine/problems.jsonl", "audit run --data mine/problems.jsonl --out mine"),
        ("mine/study.json", "study --config mine/study.json --out mine"),
        ("mine/jobs/letter.txt", "study --config study.json --out mine"),
    ],
)
def test_no_command_replaces_what_it_did_not_write(cli, run, own, command):
    study = json.dumps({"tasks": {"sums": {"config": str(tiny_config())}}, "arms": {"one": {}}, "seeds": [0]})
    Path("study.json").write_text(study)
    Path(own).parent.mkdir(parents=True)
    Path(own).write_text(study if "study" in own else '{"problem": "1+2"}')
    before = contents("mine")
    status, _, err = cli(*command.split())
    assert status == 2, err
    assert contents("mine") == before


def test_an_evaluation_is_kept_when_one_with_other_decoders_replaces_it(cli, run):
    first = (run / "eval/results.json").read_bytes()
    for _ in range(2):
        assert cli("evaluate", run, "--decoders", "left_to_right")[0] == 0
    (kept,) = run.glob("eval-earlier*")
    assert (kept / "results.json").read_bytes() == first
    assert list(mdm.load_run(run).results()["decoders"]) == ["left_to_right"]


def test_a_run_on_rows_does_not_depend_on_the_cache(monkeypatch):
    monkeypatch.setenv("MDM_CACHE", str(Path("cache").absolute()))
    run = mdm.train("text", rows=pairs(), overrides=QUICK)
    shutil.rmtree("cache")
    assert mdm.train(out=run.path, resume=True, extend=1).step == 3
    assert mdm.run_audit(run.path, limit=2, calibration=2, noise_problems=0)["problems"]["size"] == 2


def test_a_received_run_turns_on_no_logging(run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"wandb": {"enabled": True, "entity": "theirs"}}))
    quick = {"overrides": {"trainer.max_steps": 1}, "skip_evaluation": True}
    mdm.train(out=run, resume=True, extend=1, skip_evaluation=True)
    for new in (mdm.train(init_from=run, **quick), mdm.train(run / "config.yaml", **quick)):
        assert new.config["wandb"]["entity"] is None
    assert list(Path().rglob("wandb")) == []


def test_an_export_and_results_hold_no_folder_and_no_problem_of_the_users():
    Path("secret").mkdir()
    keys = {"data.train_file": write("secret/pairs.csv", HEADER, pairs()), "evaluation.report": True}
    run = mdm.train("text", overrides=QUICK | keys)
    shared = contents(mdm.export(run, "export")) | contents(run.path / "eval")
    assert [path for path, content in shared.items() if b"secret" in content or bytes(Path.cwd()) in content] == []
    assert not Path("export/data/test.json.gz").exists()
    mdm.export(run, "whole", include_test_set=True)
    assert mdm.evaluate("whole")["rows"] == run.results()["rows"]


def test_every_command_takes_a_corrected_test_file():
    files = {
        "train_file": write("train.csv", HEADER, pairs()),
        "test_file": write("test.csv", HEADER, [("ddddd", "a")]),
    }
    run = mdm.train("text", overrides=QUICK | {"data": files})
    write("test.csv", HEADER, [("ddddd", "ddddd")])
    sets = [mdm.evaluate(run.path), mdm.train(out=run.path, resume=True, extend=1).results(), mdm.evaluate(run.path)]
    assert len({results["test_set"]["hash"] for results in sets}) == 1
    assert '"reference": "ddddd"' in (run.path / "eval/predictions.jsonl").read_text()


def test_a_study_knows_its_training_file_by_its_content(cli):
    Path("sums.txt").write_text("".join(f"{n}+{n + 1}\n" for n in range(200)))
    Path("study.json").write_text(
        json.dumps({"tasks": {"t": {"config": str(tiny_config())}}, "arms": {"a": {}}, "seeds": [0]})
    )
    mdm.train(tiny_config(), overrides={"data.train_file": "sums.txt"}, out="out/runs/t/a/seed0")
    command = ("study", "--config", "study.json", "--out", "out", "--dry-run", "--data.train_file", "sums.txt")
    Path("sums.txt").touch()
    assert cli(*command)[1].startswith("finished")
    assert cli(*command, "--evaluation.decoders", "repair")[1].startswith("trained")
    Path("sums.txt").write_text("".join(f"{n}+{n + 2}\n" for n in range(200)))
    os.utime("sums.txt", (0, 0))
    assert cli(*command)[1].startswith("begun")


PLUGIN = """
import mdm, answers

@mdm.register("borrowed")
class Borrowed(mdm.Task):
    symbols, edges, prompt_length, answer_length = "0123456789", (0,), 4, 1

    def generate(self, rng):
        return mdm.Problem(str(rng.integers(9999)), answers.ANSWER, 0)
"""


def test_cached_problems_follow_a_module_that_a_plugin_imports():
    Path("plugin.py").write_text(PLUGIN)
    script = (
        "import mdm; data = mdm.build({'task': 'borrowed', 'data.train_size': 3000}, plugins=['plugin.py'])[1];"
        "print(*{problem.answer for problem in data.sets.training})"
    )
    for answer in "12":
        Path("answers.py").write_text(f"ANSWER = '{answer}'")
        assert subprocess.check_output([sys.executable, "-B", "-c", script], text=True).strip() == answer


def test_a_pretrained_models_vocabulary_is_known_by_its_content():
    save_bert("bert")
    run = mdm.train("text", rows=pairs(), overrides=pretrained(), skip_evaluation=True)
    tokenizer = json.loads(Path("bert/tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    Path("bert/tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(mdm.UserError, match=r"the content of task.tokens was"):
        mdm.load_run(run.path)


def test_a_tokenizer_with_more_tokens_than_its_model_is_refused():
    import transformers

    save_bert("bert")
    tokenizer = transformers.AutoTokenizer.from_pretrained("bert")
    tokenizer.add_tokens(["ab"])
    tokenizer.save_pretrained("bert")
    with pytest.raises(mdm.UserError, match="the model has 46 tokens"):
        mdm.train("text", rows=pairs(), overrides=pretrained())


def test_an_extended_runs_config_repeats_it(run):
    mdm.train(out=run, resume=True, extend=6, skip_evaluation=True)
    assert_same_weights(run, mdm.train(run / "config.yaml", skip_evaluation=True).path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process that its parent has ended")
def test_a_study_that_is_killed_leaves_no_run_training():
    Path("long.json").write_text(
        json.dumps(TINY | {"trainer": TINY["trainer"] | {"max_steps": 10**6, "val_check_interval": 10**6}})
    )
    Path("study.json").write_text(
        json.dumps({"tasks": {"t": {"config": "long.json"}}, "arms": {"a": {}}, "seeds": [0]})
    )
    with subprocess.Popen([sys.executable, "-m", "mdm", "study", "--config", "study.json", "--out", "out"]) as study:
        wait_for(lambda: last_logged_step("out/runs/t/a/seed0"))
        children = "".join(path.read_text() for path in Path(f"/proc/{study.pid}/task").glob("*/children")).split()
        study.send_signal(signal.SIGKILL)
    assert children

    def has_ended(pid):
        return not Path(f"/proc/{pid}/cwd").exists()

    wait_for(lambda: all(map(has_ended, children)))
