"""examples/minimal.py does what the framework does, on the same weights and masks."""

import re
import runpy
import sys
from types import SimpleNamespace

import pytest
import torch
from tiny import ROOT, noise_for

import mdm
from mdm.denoiser.calling import Predictor
from mdm.problem.batch import encode

PATH, DIGITS = ROOT / "examples/minimal.py", 6
minimal = SimpleNamespace(**runpy.run_path(str(PATH)))


def as_text(prompts):
    return ["".join("0123456789+"[token] for token in row[:-1]) for row in prompts.tolist()]


def twins(masking="uniform"):
    """The framework's module for the paper's preset, the example's network with its weights, and some sums."""
    module, _ = mdm.build("paper/addition", overrides={"task.digits": DIGITS, "masking": masking})
    torch.manual_seed(0)
    for weight in module.denoiser.parameters():
        weight.data += 0.15 * torch.randn_like(weight)  # so that the positions differ in their confidence
    names = {"token_table.own": "tokens.weight", "coordinate_embeddings.0.weight": "positions.weight"}
    state = {
        names.get(key, key.replace("feed_forward.", "")): each for key, each in module.denoiser.state_dict().items()
    }
    network = minimal.Network(DIGITS)
    network.load_state_dict(state)
    for layer in (*module.denoiser.modules(), *network.modules()):
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
    prompts, answers = minimal.sums(16, DIGITS)
    batch = encode(module.layout, list(map(module.layout.task.solve, as_text(prompts)))).select(slice(None))
    assert torch.equal(batch.tokens, torch.cat([prompts, answers], dim=1))
    return module, network, prompts, answers, batch


def test_it_is_short_and_needs_only_torch():
    source = PATH.read_text()
    assert len(source.splitlines()) <= 300
    assert set(re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)) - sys.stdlib_module_names == {"torch"}


def test_its_hard_sums_are_right_and_have_the_chain():
    task, (prompts, answers) = twins()[0].layout.task, minimal.sums(200, DIGITS, chain=4)
    problems = list(map(task.solve, as_text(prompts)))
    assert {problem.difficulty for problem in problems} == {4}
    assert [list(map(int, task.units(problem))) for problem in problems] == answers.tolist()


@pytest.mark.parametrize("masking", ["uniform", "papl", "puma"])
def test_its_losses_are_the_frameworks_and_so_is_what_puma_reveals(masking):
    module, network, prompts, answers, batch = twins(masking)
    step = mdm.TrainingStep(torch.tensor(0.0), noise_for(16), Predictor(module.denoiser, batch.window))
    for stage in range(2):
        state = module.masking.prepare(batch, step)
        theirs, masked = step.predict(state.inputs), state.masked[:, -DIGITS - 1 :]
        ours = network(prompts, answers.masked_fill(masked, minimal.MASK))
        loss = minimal.loss_of(ours, answers, masked, alpha=float(masking == "papl"))
        torch.testing.assert_close(loss, module.masking.loss(state, theirs).mean())
        module.masking.observe(state, theirs.detach()[..., : minimal.MASK], step)
        if masking == "puma" and stage == 0:
            left = minimal.puma_reveal(ours, masked, torch.tensor([3] * 16))
            assert torch.equal(left, module.masking.rows["masked"][:, -DIGITS - 1 :])
            assert 0 < left.sum() < masked.sum()


def test_its_decoding_is_the_frameworks(monkeypatch):
    module, network, prompts, _, _ = twins()
    module.ema = None
    run, answers = mdm.load_run(module), []
    for decoder in minimal.DECODERS:
        solutions = [run.decode(text, decoder=decoder) for text in as_text(prompts)]
        order = torch.tensor([[step.position for step in each.steps] for each in solutions])
        monkeypatch.setitem(
            minimal.DECODERS, "random", lambda _, order=order: -order.argsort().float()
        )  # the same draws
        answers.append(minimal.decode(network.eval(), prompts, decoder).tolist())
        assert answers[-1] == [list(map(run.vocabulary.index, each.tokens)) for each in solutions]
    assert answers[0] != answers[1] != answers[2]


def test_it_runs(monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["minimal.py", *["--masking", "puma", "--digits", "3", "--steps", "5", "--batch", "8"]]
    )
    minimal.main()
    assert "chains of 2, by oracle" in capsys.readouterr().out
