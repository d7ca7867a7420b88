"""A run from Python: steps, given tokens, probabilities, own decoders, modules in memory, and snapshots."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from tiny import HOSTILE, ROOT, TINY, text_of_page

import mdm


@pytest.fixture(scope="module")
def run(tiny_run):
    return mdm.load_run(tiny_run)


class Rightmost(mdm.Decoder):
    def priority(self, state, logits):
        return torch.arange(logits.shape[1]).float().expand(len(logits), -1)


def test_a_solution_has_the_steps_of_an_own_decoder_and_keeps_what_is_given(run):
    solution = run.decode("1234+4321", decoder=Rightmost(), given={4: "7"})
    assert [(step.step, step.position) for step in solution.steps] == [(0, 3), (1, 2), (2, 1), (3, 0)]
    assert (solution.passes, solution.answer[-1], solution.solved) == (4, "7", False)
    assert run.solve("1234+4321", decoder=Rightmost()) == run.decode("1234+4321", decoder=Rightmost()).answer


def test_the_probabilities_are_those_that_a_decoder_sees(run):
    probabilities = run.probabilities("1234+4321", given={4: "5"})
    assert probabilities.shape == (5, len(run.vocabulary))
    torch.testing.assert_close(probabilities.sum(dim=-1), torch.ones(5))
    first = run.decode("1234+4321", given={4: "5"}).steps[0]
    assert first.probability == pytest.approx(probabilities[:4].max().item(), abs=1e-5)
    assert first.token == run.vocabulary[probabilities[first.position].argmax()]


@pytest.mark.parametrize(("given", "cause"), [({5: "1"}, "0 to 4"), ({-1: "1"}, "0 to 4"), ({0: "x"}, "no token")])
def test_what_cannot_be_given_is_refused(run, given, cause):
    with pytest.raises(mdm.UserError, match=cause):
        run.decode("1+1", given=given)


def test_a_solution_draws_itself_and_text_stays_text():
    rows = [(f"{HOSTILE}{number}", "<b>") for number in range(9)]
    overrides = {"trainer.max_steps": 1, "data.validation_size": 0}
    page = mdm.train("text", rows=rows, overrides=overrides, skip_evaluation=True).decode(rows[0][0])._repr_html_()
    assert "&lt;img" in page
    assert "<img" not in page


def test_a_module_in_memory_is_a_run():
    import lightning

    module, data = mdm.build(TINY)
    lightning.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False).fit(module, data)
    stored = mdm.train(TINY)
    assert mdm.evaluate(module)["rows"] == mdm.evaluate(stored, checkpoint="last")["rows"]
    assert (
        mdm.load_run(module).decode("12+34").steps == mdm.load_run(stored.path, checkpoint="last").decode("12+34").steps
    )


def test_the_metrics_add_up_over_batches():
    solved, tokens, loss = mdm.SolvedByStratum(["easy", "hard", "none"]), mdm.TokenAccuracy(), mdm.MeanLoss()
    solved.update([True, False], ["easy", "hard"])
    solved.update([True, True, True], ["hard", "hard", "hard"])
    tokens.update([1, 2, 3], [1, 2, 0])
    tokens.update([4], [4])
    loss.update([1.0, 2.0])
    loss.update([6.0])
    shares = solved.compute()
    assert (shares["easy"], shares["hard"], tokens.compute(), loss.compute()) == (1, 0.75, 0.75, 3)
    assert shares["none"].isnan()


def test_all_checkpoints_give_a_curve_of_test_accuracy(cli, tiny_run):
    keys = {"trainer.snapshot_interval": 10, "evaluation": {"decoders": ["confidence"], "report": True}}
    run = mdm.train(TINY, overrides=keys, skip_evaluation=True)
    curve = mdm.evaluate(run.path, checkpoint="all")["snapshots"]
    assert list(curve) == [10, 20, 24]
    assert curve[10] == mdm.evaluate(run.path, checkpoint="step-10", overrides={"evaluation.report": False})["rows"]
    assert curve[10] != curve[24]
    assert "How does the score change in training?" in text_of_page(run.path / "snapshots/report.html")
    assert "step 20" in cli("evaluate", run.path, "--checkpoint", "all", "--evaluation.report", "false")[1]
    assert "snapshot_interval" in cli("evaluate", tiny_run, "--checkpoint", "all")[2]


def test_scored_snapshots_are_printed_and_read_back_by_step(cli):
    flags = ["--trainer.snapshot_interval", 10, "--evaluation.snapshots", 1, "--out", "run"]
    Path("tiny.yaml").write_text(json.dumps(TINY))
    status, shown, _ = cli("train", "--config", "tiny.yaml", *flags)
    assert status == 0
    assert "step 20" in shown
    assert sorted(mdm.load_run("run").results()["snapshots"]) == [20, 24]
    mdm.evaluate("run", checkpoint="all")
    assert "snapshots" not in json.loads(Path("run/snapshots/step-24/results.json").read_text())  # no trailing mean


def test_the_example_decodes_a_hard_sum_and_draws_its_plot(capsys):
    found = runpy.run_path(str(ROOT / "examples/first_wrong_step.py"))
    assert found["solution"].problem.difficulty >= 3
    assert capsys.readouterr().out.count("First wrong step") == 2
    assert next(Path("runs").glob("*/accuracy.png")).stat().st_size > 0
