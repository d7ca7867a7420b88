"""What a task, a denoiser, a masking and a decoder may do beyond the simplest case."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pydantic import TypeAdapter
from scripting import decode
from tiny import ROOT, TINY, batch_of, batches_of, json_lines, noise_for, parts_for, text_of_page
from torch.nn.functional import one_hot, pad

import mdm
import mdm.testing
from mdm.config.resolve import resolve
from mdm.decoding.confidence import Confidence
from mdm.denoiser.calling import Predictor
from mdm.findings.comparison import comparisons
from mdm.findings.sources import read_sources
from mdm.masking.uniform import Uniform
from mdm.run.audit_schemas import Audit
from mdm.run.schemas import Results
from mdm.training.module import masked_loss

OWN_TASK = TINY | {"layout": "sequence", "denoiser": {"layers": 1, "heads": 2, "width": 32}}


class Counting(mdm.Denoiser):
    """Predicts the number of passes that it has made."""

    def forward(self, inputs, window):
        return self.advance(inputs, None)[0][:, window]

    def advance(self, inputs, carry):
        made = torch.zeros_like(inputs.tokens) if carry is None else carry["made"]
        return one_hot(made, 3).float(), {"made": made + 1}


def test_any_decoder_hands_a_denoiser_its_carry_as_rows_finish():
    batch = batch_of([[0] * 3] * 2, maskable=[[0, 1, 0], [1, 1, 1]])
    decoded = decode(Counting(SimpleNamespace(endings=[], fillers=[])), Confidence(), batch, noise_for(2))
    assert decoded.tokens.tolist() == [[0, 0, 0], [0, 1, 2]]


def test_passes_count_every_row_for_the_problem_that_it_belongs_to():
    class Candidates(Confidence):
        def move(self, state, predict):
            whose = torch.tensor([0, 0, 0])
            predict(state.inputs.select(whose), problems=whose)
            with pytest.raises(mdm.UserError, match="3 rows for 2 problems"):
                predict(state.inputs.select(whose))
            return super().move(state, predict)

    decoded = decode(lambda x: torch.zeros(*x.tokens.shape, 3), Candidates(), batch_of([[0]] * 2), noise_for(2))
    assert (decoded.passes.tolist(), decoded.out_of_budget.tolist()) == ([4, 1], [False, False])


@mdm.register("thorough")
@dataclass(kw_only=True)
class Thorough(Confidence):
    """Sixteen passes a move, as a best-of-16 decoder takes."""

    allowed: int | None = None

    def move(self, state, predict):
        for _ in range(15):
            predict(state.inputs)
        return super().move(state, predict)

    def pass_budget(self, state):
        return self.allowed


def test_a_decoder_has_no_budget_but_its_own_and_running_out_of_that_is_reported(cli, tiny_run):
    status, out, err = cli(
        "evaluate", tiny_run, "--decoders", "confidence", "thorough:allowed=40", "thorough", "--out", "e"
    )
    assert status == 0
    assert all(
        "thorough:allowed=40 ran out of its budget of passes on 25 of 25" in " ".join(text.split())
        for text in (out, err)
    )
    natural = [row for row in json.loads(Path("e/results.json").read_text())["rows"] if row["stratum"] == "natural"]
    assert [(row["passes"], row.get("out_of_budget")) for row in natural] == [(5, None), (48, 13), (80, None)]
    answers = [line["answer"] for line in json_lines(Path("e/predictions.jsonl").read_text())]
    assert answers[:25] == answers[50:] != answers[25:50]


def test_a_decoders_role_comes_from_its_class_and_not_from_its_label(tiny_run):
    @mdm.register("peeks")
    class Peeks(Confidence):
        uses_solver = True

    decoders = ["oracle:score=margin", "peeks", "confidence", "remask"]
    results = mdm.evaluate(tiny_run, decoders=decoders, overrides={"evaluation.selective_reveal": True}, out="e")
    assert list(results["roles"].values()) == ["oracle", "oracle", "solver_free", "solver_free", "diagnostic"]
    (new,) = comparisons(read_sources([Path("e")]).entries)
    (old,) = comparisons(read_sources([Path(__file__).parent / "fixtures/release-1/puma/eval"]).entries)
    assert new.entries[0].decoders == old.entries[0].decoders == ["confidence", "remask"]


def test_a_masking_chooses_what_is_shown_and_what_is_scored():
    batch, logits = batch_of([[2, 1, 1]], maskable=[[0, 1, 1]]), torch.tensor([[[0.2, 0.5, 0.3]] * 3]).log()
    masked, scored = torch.tensor([[False, False, True]]), torch.tensor([[True, True, False]])
    state = mdm.TrainingState(batch, masked, shown=torch.zeros(1, 3).long(), scored=scored)
    assert state.inputs.tokens.tolist() == [[2, 0, 3]]  # the prompt stays
    assert Uniform().loss(state, logits).item() == pytest.approx(-torch.tensor([0.3, 0.5]).log().mean().item())


@mdm.register("previous_digit")
class PreviousDigit(mdm.Denoiser):
    """Causal: a position sees its own column, and the token before it."""

    def __init__(self, specification):
        super().__init__(specification)
        self.tables = torch.nn.Embedding(19 * 11, 10)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, inputs, window):
        before = pad(inputs.tokens[:, :-1], (1, 0), value=10)
        return self.tables(11 * inputs.context.sum(dim=-1) + before)[:, window]

    def advance(self, inputs, carry):
        logits = self(inputs, slice(None)) + (0 if carry is None else carry)
        return logits, self.gain * logits


@mdm.register("twice_unmasked")
class TwiceUnmasked(mdm.Masking):
    def prepare(self, fresh, step):
        return mdm.TrainingState(fresh, torch.zeros_like(fresh.maskable), scored=fresh.maskable)

    def forward_passes(self, state, step):
        carry = None
        for _ in range(2):
            logits, carry = step.advance(state.inputs, carry)
            yield state, logits


def test_a_step_may_have_several_passes_with_a_gradient_through_the_carry():
    overrides = {"denoiser": "previous_digit", "masking": "twice_unmasked"}
    config = TINY | {"denoiser": {}}
    run = mdm.train(config, overrides=overrides)
    assert run.results()["training"]["passes"] == 48
    assert run.denoiser.gain != 1  # only the carry depends on it
    assert (run.config["optimizer"]["name"], run.results()["optimizer"]) == ("muon", "adamw")  # no `hidden_matrices`

    setup, data = parts_for({"masking": "twice_unmasked"})
    batch = next(batches_of(data))
    logits = setup.denoiser(batch.fresh.inputs(~batch.fresh.maskable), slice(None))
    expected = torch.nn.functional.cross_entropy(logits.mT, batch.fresh.tokens)
    step = mdm.TrainingStep(torch.tensor(0.0), batch.noise, Predictor(setup.denoiser, batch.fresh.window))
    torch.testing.assert_close(masked_loss(setup.masking, batch.fresh, step)[0], expected)


class Words(mdm.Tokenizer):
    def split(self, text):
        return text.split()

    def join(self, tokens):
        return " ".join(tokens)


@mdm.register("last_word")
class LastWord(mdm.Task):
    """It can neither generate, solve nor order."""

    symbols = ("red", "green", "blue", "black")
    edges, prompt_length, answer_length = (1, 5), 5, 2

    def make_tokenizer(self):
        return Words(self.symbols)

    def given_problem(self, prompt, answer, fields):
        return mdm.Problem(prompt, answer, len(prompt.split()), {"also": fields["also"]})

    def verify(self, problem, answer):
        return answer in (problem.answer, problem.metadata["also"])


def test_a_tokenizer_goes_from_text_to_ids_and_back():
    words = Words(["red", "green"])
    assert (words.encode("green red"), words.decode([1, 0, 2])) == ([1, 0], "green red <mask>")
    with pytest.raises(mdm.InvalidProblem, match="'c' is not in the model's vocabulary"):
        mdm.Tokenizer("ab").encode("abc")


def test_a_task_with_no_abilities_learns_from_a_file_and_says_what_it_lacks(cli):
    prompts = [" ".join(LastWord.symbols[number >> 2 * place & 3] for place in range(5)) for number in range(1024)]
    Path("rows.csv").write_text("prompt,answer,also\n" + "".join(f"{p},{p.split()[-1]},none\n" for p in prompts))
    overrides = {"task": "last_word", "data.train_file": "rows.csv", "trainer.max_steps": 150}
    run = mdm.train(OWN_TASK, overrides=overrides | {"evaluation.report": True, "optimizer.ema_decay": 0})
    results = mdm.evaluate(run)  # from the stored test set, whose metadata the verifier reads
    assert (list(results["decoders"]), results["rows"][0]["solved"]) == (["confidence", "random"], 1)
    assert "no oracle order" in text_of_page(run.path / "eval/report.html")
    assert run.solve("red red blue red green") == "green"
    assert "is not checked" in cli("solve", run.path, prompts[7])[2]
    mdm.testing.check_task(
        LastWord(), [LastWord().given_problem(p, p.split()[-1], {"also": "x"}) for p in prompts[::99]]
    )

    Path("own.yaml").write_text(json.dumps(OWN_TASK | {"task": "last_word"}))
    Path("bare.txt").write_text("red red")
    for command, message in (
        ("train --config own.yaml", "cannot generate problems"),
        ("generate last_word --count 1", "cannot generate problems"),
        ("train --config own.yaml --data.train_file rows.csv --masking oracle", "has none. Give it `order`"),
        (f"evaluate {run.path} --decoders oracle", "has none. Give it `order`"),
        ("inspect last_word bare.txt", "line 1: the row has no answer"),
    ):
        status, _, err = cli(*command.split())
        assert (status, message in err) == (2, True), err


def test_metadata_survives_the_cache(monkeypatch):
    from mdm.tasks.addition import Addition

    @mdm.register("annotated")
    @dataclass(kw_only=True)
    class Annotated(Addition):
        def generate(self, rng):
            problem = super().generate(rng)
            return mdm.Problem(problem.prompt, problem.answer, problem.difficulty, {"parts": tuple(problem.prompt)})

    first = mdm.TaskDataModule(Annotated(digits=3), train_size=20).sets.training
    monkeypatch.setattr(Annotated, "generate", lambda self, rng: 1 / 0)
    assert mdm.TaskDataModule(Annotated(digits=3), train_size=20).sets.training == first
    assert all(problem.metadata == {"parts": list(problem.prompt)} for problem in first)


def test_stored_results_have_exactly_the_keys_of_their_schemas(cli, tiny_run):
    assert cli("audit", tiny_run, "--limit", 4, "--calibration", 2, "--out", "audit")[0] == 0
    TypeAdapter(Results).validate_json((tiny_run / "eval/results.json").read_text(), extra="forbid", strict=True)
    audit = json.loads(Path("audit/audit.json").read_text())
    assert TypeAdapter(Audit).validate_python(audit) | {"subject": None} == audit | {"subject": None}
    for path in [*tiny_run.glob("eval/*.jsonl"), Path("audit/problems.jsonl")]:  # their lines keep the released keys
        released = json_lines((ROOT / "tests/fixtures/release-1/puma" / path.parent.name / path.name).read_text())
        always = set.intersection(*map(set, released))
        assert always <= set.intersection(*map(set, json_lines(path.read_text())))

    audit["noise"]["n"] = "many"
    Path("audit/audit.json").write_text(json.dumps(audit))
    assert "audit.json is damaged at noise.n" in cli("report", "audit")[2]


@pytest.mark.parametrize("own", [{}, {"optimizer.warmup_steps": 100, "optimizer.ema_decay": 0.999}])
def test_lengthening_a_very_short_config_keeps_its_counts_within_the_run(own):
    longer = resolve([{"task": "addition", "trainer.max_steps": 60, **own}], {"trainer.max_steps": 3000})
    assert (longer.optimizer.warmup_steps, longer.trainer.save_interval) == (300, 1500)
    assert 1 / (1 - longer.optimizer.ema_decay) <= 3001
    chosen = resolve(
        [{"task": "addition", "trainer.max_steps": 60, "optimizer.warmup_steps": 3}], {"trainer.max_steps": 3000}
    )
    assert chosen.optimizer.warmup_steps == 150
