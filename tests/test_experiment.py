"""A run cannot turn into another: its provenance travels with its weights, and every opening compares it."""

import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from processes import Job, die
from texts import QUICK, pairs, pretrained, save_bert, write
from tiny import TINY, assert_same_weights, checkpoint_of, json_lines, metrics_of, tiny_config

import mdm
from mdm.config import registry
from mdm.data import cache

PLUGIN = """
import mdm
from mdm.denoiser.transformer import Transformer
from mdm.masking.uniform import Uniform

@mdm.register("scaled")
class Scaled(Transformer):
    def read_out(self, hidden):
        return 2 * super().read_out(hidden)  # a comment

@mdm.register("weighed")
class Weighed(Uniform):
    def loss(self, state, logits):
        return 5 * super().loss(state, logits)
"""
SHORT = {"trainer.max_steps": 4, "data": {"test_size": 3, "stratum_size": 0, "validation_size": 2}}


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def refusal(*words):
    job = Job(*words)
    assert job.wait() == [2], job.output
    return job.output


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def test_an_edited_plugin_is_refused_wherever_the_run_is_opened_unless_changes_are_allowed():
    Path("mine.py").write_text(PLUGIN)
    plugin = ["--plugin", "mine.py"]
    words = [
        "train",
        "--config",
        tiny_config(),
        "--denoiser",
        "scaled",
        "--masking",
        "weighed",
        "--out",
        "run",
        *plugin,
    ]
    Job(*words, faults={0: (7, die)}).wait()
    edit("mine.py", "a comment", "another")
    Job("evaluate", "run", *plugin).succeed()

    edit("mine.py", "5 *", "6 *")
    assert "the content of masking weighed was" in refusal(*words, "--resume")
    Job(*words, "--resume", "--allow-changes").succeed()
    Path("mine.py").write_text(PLUGIN.partition('@mdm.register("weighed")')[0])  # evaluating needs no masking
    Job("evaluate", "run", *plugin).succeed()
    (change,) = results_of("run/eval")["changes"]
    assert change.startswith("the content of masking weighed was")

    edit("mine.py", "2 *", "-2 *")
    for command in (["evaluate", "run"], ["audit", "run"], ["train", "--init-from", "run", "--masking", "uniform"]):
        assert "the content of denoiser scaled was" in refusal(*command, *plugin)
    assert "allowed to change: the content of denoiser" in Job("evaluate", "run", *plugin, "--allow-changes").succeed()
    assert len(results_of("run/eval")["changes"]) == 2


@pytest.mark.parametrize("file", ["model.safetensors", "config.json"])
def test_any_change_to_a_base_model_is_noticed_and_other_files_in_its_folder_are_not(cli, file):
    save_bert("bert")
    run = mdm.train("text", rows=pairs(), overrides=pretrained(lora_rank=2), skip_evaluation=True)
    Path("bert/notes.txt").write_text("mine")
    moved = {"denoiser.model": shutil.copytree("bert", "moved"), "task.tokens": "moved"}
    if file == "config.json":
        edit("bert/config.json", '"gelu"', '"relu"')
    else:
        weights = safetensors.torch.load_file(f"bert/{file}")
        weights["bert.embeddings.word_embeddings.weight"][7, 3] += 1
        safetensors.torch.save_file(weights, f"bert/{file}", {"format": "pt"})
    for command in (["solve", run.path, "ab"], ["export", run.path]):
        status, _, err = cli(*command)
        assert (status, "the content of denoiser.model was" in err) == (2, True)
    assert mdm.load_run(run.path, overrides=moved).solve("ab") == run.solve("ab")
    assert mdm.evaluate(run.path, allow_changes=True)["changes"]


def test_a_large_file_is_hashed_once_until_it_is_written_to(monkeypatch):
    large, hashed, digest = Path("large"), [], cache.file_digest
    monkeypatch.setattr(cache, "file_digest", lambda path: hashed.append(path) or digest(path))
    large.write_bytes(bytes(2**20))
    first = cache.remembered_digest(large)
    assert (cache.remembered_digest(large), hashed.count(large)) == (first, 1)
    large.write_bytes(b"1" * 2**20)
    assert cache.remembered_digest(large) != first


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("lr: 0.003", "lr: 0.3", "optimizer.lr"),
        ("schedule: linear\n  weighting", "schedule: sine\n  weighting", "masking.schedule"),
    ],
)
def test_an_edited_config_changes_neither_a_resume_nor_the_results(cli, tiny_run, old, new, key):
    shutil.copytree(tiny_run, "run")
    shutil.copy("run/checkpoints/best.ckpt", "run/checkpoints/last.ckpt")
    edit("run/config.yaml", old, new)
    status, _, err = cli("train", "--resume", "--out", "run")
    assert (status, f"{key} was" in err) == (2, True)
    assert mdm.evaluate("run", out="again")["config"] == results_of(tiny_run / "eval")["config"] | {
        "trainer": mdm.evaluate(tiny_run, out="own")["config"]["trainer"]
    }


def test_a_rate_that_was_allowed_to_change_is_the_one_that_trains(tiny_run):
    shutil.copytree(tiny_run, "run")
    run = mdm.train(out="run", resume=True, extend=2, overrides={"optimizer.lr": 0.3}, allow_changes=True)
    assert float(metrics_of("run")[-1]["train/lr"]) > 0.003
    assert run.results()["changes"] == ["optimizer.lr was 0.003 and is now 0.3"]
    assert mdm.train(TINY, overrides=SHORT, init_from=run).results()["changes"] == run.results()["changes"]


def test_a_larger_test_set_is_no_change(tiny_run):
    results = mdm.train(out=shutil.copytree(tiny_run, "run"), resume=True, overrides={"data.test_size": 20}).results()
    assert (results["rows"][0]["n"], results["changes"]) == (20, [])


@pytest.mark.parametrize(("masking", "key"), [("oracle", "solver_supervised"), ("self_taught", "verifier_used")])
def test_supervision_is_inherited_with_the_weights(masking, key):
    taught = mdm.train(TINY, overrides=SHORT | {"masking": masking}, skip_evaluation=True)
    assert mdm.train(TINY, overrides=SHORT, init_from=mdm.export(taught, "export")).results()[key]


def test_a_run_that_was_cut_short_says_so_wherever_its_score_goes(cli, tiny_run):
    Job("train", "--config", tiny_config(), "--out", "run", faults={0: (13, die)}).wait()
    for source in ("run", mdm.export("run", "export")):
        _, out, _ = cli("evaluate", source)
        assert "cut short" in out
        assert results_of(f"{source}/eval")["cut_short"]
    assert not results_of(tiny_run / "eval")["cut_short"]


def test_logits_that_are_not_finite_end_an_evaluation(cli, tiny_run):
    stored = torch.load(tiny_run / "checkpoints/last.ckpt")
    stored["state_dict"]["ema.norm.weight"][0] = torch.inf
    torch.save(stored, "model.ckpt")
    for command in (["evaluate", "model.ckpt"], ["solve", "model.ckpt", "1+2"]):
        status, _, err = cli(*command)
        assert (status, "logits are not finite" in err) == (1, True)
    assert not Path("model/eval/results.json").exists()


def test_while_nothing_is_solved_the_lowest_loss_is_best():
    keys = {"optimizer": {"lr": 1e3, "muon_lr": 1e3, "schedule": "constant"}, "trainer.val_check_interval": 4}
    run = mdm.train(TINY, overrides=keys | {"task.digits": 8}, skip_evaluation=True)
    losses = {int(row["step"]): float(row["val/loss"]) for row in metrics_of(run.path) if row["val/loss"]}
    assert run.step == min(losses, key=losses.get) != 24


def test_every_entry_of_the_cache_is_checked(monkeypatch, capsys):
    monkeypatch.setenv("MDM_CACHE", "cache")
    monkeypatch.setattr("mdm.data.sets._LARGE_FILE", 0)
    Path("sums.txt").write_text("".join(f"{number}+2000\n" for number in range(1000, 1300)))
    keys = SHORT | {"data.train_file": "sums.txt", "data.extra": [5, 0, 0, 0]}
    first = mdm.train(TINY, overrides=keys)
    entries = [path for path in Path("cache").iterdir() if path.suffix not in (".lock", ".sha256")]
    assert {path.suffix for path in entries} == {".arrow", ".pt", ".gz"}
    for path in entries:
        content = bytearray(path.read_bytes())
        content[content.find(b"3100")] ^= 4
        path.write_bytes(content)
    capsys.readouterr()
    assert_same_weights(first.path, mdm.train(TINY, overrides=keys).path)
    assert capsys.readouterr().err.count("is damaged") == len(entries)


def test_an_export_takes_only_the_models_files_from_its_folder():
    save_bert("bert")
    own = sorted(path.name for path in Path("bert").iterdir())
    for name in ("token.txt", "tokenized_patients.jsonl", "vocab_notes.md", "model_old.safetensors", "private.py"):
        Path("bert", name).write_text("private")
    run = mdm.train("text", rows=pairs(), overrides=pretrained(lora_rank=2), skip_evaluation=True)
    mdm.export(run, "export")
    assert sorted(path.name for path in Path("export/pretrained/bert").iterdir()) == own
    shutil.rmtree("bert")
    assert mdm.load_run("export").solve("ab") == run.solve("ab")


def test_no_example_and_no_word_of_a_test_row_travels_unless_asked_for():
    rows = [(f"say secret{number}", "yes") for number in range(100)]
    write("examples.csv", ["prompt", "answer"], [("say confidential", "yes")])
    keys = QUICK | {"task": {"tokens": "words", "shots": 1, "examples_file": "examples.csv"}}
    run = mdm.train("text", rows=rows, overrides=keys)
    tested = [line["problem"].split()[1] for line in json_lines((run.path / "eval/predictions.jsonl").read_text())]
    shared = [
        run.path / "eval/results.json",
        *(path for path in mdm.export(run, "export").rglob("*") if path.is_file()),
    ]
    content = b"".join(path.read_bytes() for path in shared).decode(errors="replace")
    assert "say confidential" not in content
    assert not set(tested) & set(re.findall(r"secret\d+", content))
    with pytest.raises(mdm.UserError, match=r"needs --task.examples_file"):
        mdm.load_run("export")
    expected = run.solve(rows[0][0])
    assert mdm.load_run("export", overrides={"task.examples_file": "examples.csv"}).solve(rows[0][0]) == expected
    assert mdm.load_run(mdm.export(run, "whole", include_examples=True)).solve(rows[0][0]) == expected


def test_an_export_has_the_test_file_as_it_is_now():
    Path("test.txt").write_text("11+22\n33+44\n")
    run = mdm.train(TINY, overrides=SHORT | {"data.test_file": "test.txt"})
    Path("test.txt").write_text("11+22\n")
    assert mdm.evaluate(mdm.export(run, "export", include_test_set=True))["test_set"]["size"] == 1


def test_results_with_the_users_notes_are_not_replaced(cli, tiny_run):
    shutil.copytree(tiny_run, "run")
    edit("run/eval/results.json", '"notes": [', '"notes": ["mine"')
    status, _, err = cli("evaluate", "run")
    assert (status, "has changed since mdm wrote it" in err, results_of("run/eval")["notes"]) == (2, True, ["mine"])


def test_an_adapter_folder_is_refused_as_a_model_with_the_remedy():
    save_bert("bert")
    run = mdm.train("text", rows=pairs(), overrides=pretrained(lora_rank=2), skip_evaluation=True)
    with pytest.raises(mdm.UserError, match="holds only adapters"):
        mdm.train("text", rows=pairs(), overrides=pretrained(model=str(mdm.export(run, "lora", format="adapter"))))


def test_validation_rows_are_not_held_out():
    Path("sums.txt").write_text("".join(f"{number}+7\n" for number in range(200)))
    run = mdm.train(
        TINY,
        overrides={
            "data": {"train_file": "sums.txt", "validation_size": 100, "stratum_size": 100, "test_size": 100},
            "trainer.max_steps": 2,
        },
    )
    for source in (run, mdm.export(run, "export")):
        assert (
            mdm.evaluate(source, data="sums.txt", decoders="confidence")["rows"][0]["n"]
            == run.results()["rows"][0]["n"]
        )


# What each part needs beside it, to train and decode at all.
NEEDS = {
    "task text": {"layout": "sequence", "data.train_file": "pairs.csv", "task.tokens": "bert"},
    "task reasoning_gym": {"layout": "sequence", "task.dataset": "leg_counting", "data.train_size": 20},
    "task maze": {"task.size": 4},
    "task sudoku": {"task.size": 4},
    "task countdown": {"task.max_number": 13},
    "masking next_token": {"denoiser": "causal", "layout": "sequence"},
    "masking deduce": {"denoiser": "looped", "denoiser.width": 16},
    "masking puma": {"masking.k_start": 2, "masking.k_end": 5, "masking.k_increment": 1},
    "denoiser candidates": {"task": "sudoku", "task.size": 4},
    "denoiser causal": {"layout": "sequence"},
    "denoiser pretrained": {"denoiser.model": "bert", "denoiser.lora_rank": 2},
}


def subclass(kind, name):
    mdm.register(f"my_{name}")(type(f"My_{name}", (registry.lookup(kind, name),), {}))
    return f"my_{name}"


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, names in registry.BUILT_IN.items() if kind != "decoder" for name in names]
)
def test_a_subclass_of_a_built_in_part_trains_and_scores_as_that_part_does(kind, name):
    needs = NEEDS.get(f"{kind} {name}", {})
    if "bert" in needs.values():
        save_bert("bert")
        write("pairs.csv", ["prompt", "answer"], pairs())
    quick = {"evaluation": {"decoders": ["left_to_right"], "validation_decoders": ["left_to_right"], "diagnose": False}}
    runs = [mdm.train([TINY, SHORT, quick], overrides=needs | {kind: each}) for each in (name, subclass(kind, name))]
    assert_same_weights(*(run.path for run in runs))
    theirs, ours = (mdm.load_run(run.path) for run in runs)
    prompt = json_lines((theirs.path / "eval/predictions.jsonl").read_text())[0]["problem"]
    assert ours.probabilities(prompt).nan_to_num().equal(theirs.probabilities(prompt).nan_to_num())
    assert (
        checkpoint_of(ours.path)["record"]["contents"].keys() >= checkpoint_of(theirs.path)["record"]["contents"].keys()
    )


def test_a_subclass_of_a_built_in_decoder_decodes_as_that_one_does():
    run = mdm.train(TINY, overrides=SHORT | {"masking": "rollout", "denoiser.quality_head": True}, skip_evaluation=True)
    for name in registry.BUILT_IN["decoder"]:
        options = ":budget=20" * (name == "deduce")
        theirs, ours = (run.decode("958+47", decoder=each + options) for each in (name, subclass("decoder", name)))
        assert (ours.steps, ours.passes) == (theirs.steps, theirs.passes)
