"""`mdm audit` on runs: of the built-in tasks, of a user's, and of a network made by hand."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from tiny import ROOT, SMALL_TASKS, TINY, json_lines
from torch.nn.functional import one_hot, pad

import mdm
from mdm.audit.diffusion import DiffusionSubject

QUICK = ("--limit", 6, "--calibration", 4, "--runs", 2, "--noise-problems", 3)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("mdm.report.page.write_report", lambda paths, out: [])


def audit_of(folder):
    return json.loads(Path(folder, "audit.json").read_text())


@mdm.register("one_layer_matters")
class OneLayerMatters(mdm.Denoiser):
    """Knows the sum. Every layer states it loudly, but the third buries it under a large constant."""

    def __init__(self, specification):
        super().__init__(specification)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, inputs, window):
        return self.probe(inputs, lambda _, hidden: hidden)[:, window] + 0 * self.unused

    def probe(self, inputs, visit):
        powers = 10 ** torch.arange(inputs.tokens.shape[1]).flip(0)
        digits = (inputs.context.sum(dim=-1) * powers).sum(dim=-1, keepdim=True) // powers % 10
        hidden = visit(0, pad(one_hot(digits, 10).float(), (0, 190)))
        for layer in range(1, 5):
            hidden = pad(one_hot(self.read_out(hidden).argmax(dim=-1), 10).float(), (0, 190), value=3.0 * (layer == 3))
            hidden = visit(layer, hidden)
        return self.read_out(hidden)

    def read_out(self, hidden):
        return hidden[..., :10]


def test_the_noise_finds_the_one_layer_that_matters(cli):
    run = mdm.train(TINY | {"denoiser": "one_layer_matters"}, overrides={"trainer.max_steps": 1}).path
    status, out, _ = cli("audit", run, "--batch-size", 32)
    harmed = {row["layer"] for row in audit_of(run / "audit")["noise"]["rows"] if row["importance"][0] > 0}
    assert (status, harmed) == (0, {3})
    assert "give its wrong answers away?" in " ".join(out.split())
    page = (run / "audit/report.html").read_text()
    assert all(title in page for title in ("Which problems does the model", "Which layers does the answer need?"))


def test_a_deterministic_model_is_not_called_stable(cli, tiny_run, no_page):
    """The oracle's order of a sum has no ties, so no perturbation changes the run."""
    assert cli("audit", tiny_run, *QUICK, "--decoder", "oracle", "--out", "fixed")[0] == 0
    assert cli("audit", tiny_run, *QUICK, "--out", "free")[0] == 0
    fixed, free = (audit_of(folder)["strata"]["all"] for folder in ("fixed", "free"))
    for form in ("paper", "calibrated"):
        assert fixed[form]["stability"] == {"mean": None, "sd": None, "undefined": 6}
        assert fixed[form]["outcomes"]["undefined"] == 6
        assert free[form]["floor"]["mean"] < free[form]["stability"]["mean"] < 1
    assert "too little resolution" in audit_of("free")["notes"][-1]


@pytest.mark.parametrize("task", [*SMALL_TASKS, "colouring"])
def test_every_task_is_audited_by_stratum(cli, task, no_page):
    plugin, own = ROOT / "examples/graph_colouring.py", task == "colouring"
    overrides = {"task": {"name": task, **SMALL_TASKS.get(task, {})}, "layout": "sequence" if own else "inplace"}
    small = {
        "trainer.max_steps": 1,
        "data": {"train_size": 20, "test_size": 4, "validation_size": 1, "stratum_size": 0},
    }
    run = mdm.train(TINY, overrides=overrides | small, plugins=[plugin], skip_evaluation=True)
    Path("own.jsonl").write_text(
        cli("generate", task, "--count", 5, "--split", "test", "--plugin", plugin, *flags_of(task))[1]
    )
    assert cli("audit", run.path, "--data", "own.jsonl", *QUICK, "--flag-share", 0.4, "--plugin", plugin)[0] == 0

    folder = run.path / "audit-own"
    audit, records = audit_of(folder), json_lines((folder / "problems.jsonl").read_text())
    assert [record["answer"] for record in records] == [run.solve(record["problem"]) for record in records]
    strata = [line["stratum"] for line in json_lines(Path("own.jsonl").read_text())]
    assert {label: each["n"] for label, each in audit["strata"].items()} == {"all": 5} | {
        s: strata.count(s) for s in strata
    }
    least_sure = sorted(record["confidence"] for record in records)[:2]
    assert [line["confidence"] for line in json_lines((folder / "review.jsonl").read_text())] == least_sure
    if task == "listops":
        assert [record["steps"] for record in records] == [record["difficulty"] for record in records]


def flags_of(task):
    return [f"--task.{key}={value}" for key, value in SMALL_TASKS.get(task, {}).items()]


def test_the_modes_take_one_pass_four_and_one_a_position_and_record_each_commit(tiny_run):
    run = mdm.load_run(tiny_run)
    problem = run.task.solve("958+47")
    subject = DiffusionSubject(run._model, run.denoiser, "confidence", None, problem)
    recorded = {mode: subject.answer([problem], mode)[0] for mode in ("implicit", "concise", "explicit")}
    assert [each.path[2:] for each in recorded.values()] == [(0, 0, 0, 0, 0), (2, 1, 1, 0, 0), (4, 3, 2, 1, 0)]
    assert subject.steps(problem) == 3  # two columns sum to 9
    same = (recorded["implicit"].vectors == recorded["explicit"].vectors).all(axis=(0, 2))
    assert same.tolist() == [False, False, False, False, True]  # only the first commit sees the fully masked sum


def test_an_interrupted_audit_goes_on_and_ends_the_same(cli, tiny_run, monkeypatch, no_page):
    calls, original = [], DiffusionSubject.independent_run

    def counted(subject, problems, seed):
        calls.append(seed)
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return original(subject, problems, seed)

    monkeypatch.setattr(DiffusionSubject, "independent_run", counted)
    interrupt_at = 3  # in the second batch
    assert cli("audit", tiny_run, *QUICK, "--out", "cut")[0] == 130
    assert "Resuming" in cli("audit", tiny_run, *QUICK, "--out", "cut")[2]
    assert calls.count(calls[0]) == 2  # the control's first batch has the same seed; the audit's is not redone
    assert cli("audit", tiny_run, *QUICK, "--out", "whole")[0] == 0
    assert audit_of("cut") | {"seconds": 0} == audit_of("whole") | {"seconds": 0}
    assert not Path("cut/progress").exists()

    calls.clear()
    assert cli("audit", tiny_run, *QUICK, "--out", "smaller")[0] == 130
    assert cli("audit", tiny_run, *QUICK, "--out", "smaller", "--batch-size", 1, "--noise-problems", 0)[0] == 0
    assert (calls.count(calls[0]), audit_of("smaller")["strata"]["all"]["n"]) == (2, 6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name a run"),
        (["run", "--runs", 1], "Bad value for runs"),
        (["run", "--flag-by", "faithfulness"], "Bad value for flag_by"),
        (["run", "--optimizer.lr", 1], "belongs to training"),
        (["--model", "x"], "--model needs --data"),
        (["--model", "x", "--decoder", "oracle"], "--decoder is for a run"),
    ],
)
def test_a_mistake_is_named(cli, tiny_run, words, message):
    shutil.copytree(tiny_run, "run")
    status, _, err = cli("audit", *words)
    assert (status, message in err) == (2, True)


def test_a_denoiser_that_hides_its_layers_is_told_what_to_add(cli, tiny_run, monkeypatch):
    monkeypatch.delattr("mdm.denoiser.transformer.Transformer.probe")
    assert "Give it `probe` and `read_out`" in cli("audit", tiny_run, "--out", "out")[2]


@pytest.mark.parametrize("decoder", ["checked:belief=0.12", "repair:rounds=2", "oracle"])
def test_an_audit_follows_the_decoder_that_it_is_given(tiny_run, decoder, no_page):
    mdm.run_audit(tiny_run, decoder=decoder, out="audit", limit=3, calibration=2, noise_problems=0)
    records, run = json_lines(Path("audit/problems.jsonl").read_text()), mdm.load_run(tiny_run)
    assert [record["answer"] for record in records] == [
        run.solve(record["problem"], decoder=decoder) for record in records
    ]


@pytest.mark.parametrize("decoder", ["revise:budget=5", "confidence", "repair:rounds=2"])
def test_a_looped_denoiser_is_audited_in_the_passes_that_wrote_its_answer(decoder):
    keys = {"denoiser": {"name": "looped", "layers": 2, "loops": 3, "width": 16}, "masking": "rollout"}
    run = mdm.train(TINY, overrides=keys | {"trainer.max_steps": 4}, skip_evaluation=True)
    problem = run.task.solve("1234+8766")
    subject = DiffusionSubject(run._model, run.denoiser, decoder, None, problem)
    (recording,) = subject.answer([problem], "graded")
    solution = run.decode(problem.prompt, decoder=decoder)
    assert (subject.layers, recording.answer) == (6, solution.answer)
    if not decoder.startswith("repair"):
        standing = {step.position: step.probability for step in solution.steps}
        assert recording.confidence == pytest.approx(min(standing.values()), rel=1e-4)
    mdm.run_audit(run, decoder=decoder, limit=3, runs=2, calibration=2, noise_problems=1, noise_layers=1)
    audited = json_lines((run.path / "audit/problems.jsonl").read_text())
    assert [line["answer"] for line in audited] == run.solve([line["problem"] for line in audited], decoder=decoder)
