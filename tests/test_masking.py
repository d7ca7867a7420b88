from dataclasses import replace
from math import log, pi

import pytest
import torch
from tiny import batch_of, noise_for

from mdm.masking.base import TrainingState, TrainingStep
from mdm.masking.oracle import OraclePrefix
from mdm.masking.papl import PAPL
from mdm.masking.puma import PUMA
from mdm.masking.uniform import Uniform


def step_at(progress=0.0, rows=1):
    return TrainingStep(torch.tensor(progress), noise_for(rows), predict=None)


def logits_for_token_zero(*rows):
    """Two tokens, of which the first has the given probabilities."""
    probabilities = torch.tensor(rows)
    return torch.stack([probabilities, 1 - probabilities], dim=-1).log()


WORKED = TrainingState(batch_of([[0, 0, 0], [0, 0, 0]]), torch.tensor([[True, True, False], [False, False, True]]))
WORKED_LOGITS = logits_for_token_zero([0.5, 0.25, 0.01], [0.01, 0.01, 0.8])


@pytest.mark.parametrize("masking", [Uniform(), PUMA()])
def test_loss_is_the_mean_over_masked_positions(masking):
    assert masking.loss(WORKED, WORKED_LOGITS).tolist() == pytest.approx([(log(2) + log(4)) / 2, -log(0.8)])


@pytest.mark.parametrize(("temperature", "first_weight"), [(1.0, 2 / 3), (0.5, 4 / 5)])
def test_papl_loss_matches_a_worked_example(temperature, first_weight):
    first = ((1 + 3 * first_weight) * log(2) + (1 + 3 * (1 - first_weight)) * log(4)) / 2
    loss = PAPL(alpha=3, temperature=temperature).loss(WORKED, WORKED_LOGITS)
    assert loss.tolist() == pytest.approx([first, -4 * log(0.8)])


def test_papl_weights_carry_no_gradient():
    log_probs = WORKED_LOGITS[..., 0].clone().requires_grad_()
    assert not PAPL().loss_weights(log_probs, WORKED.masked).requires_grad


def test_papl_with_alpha_zero_is_uniform():
    fresh, step = batch_of([[0, 1, 2, 1]] * 50), step_at(rows=50)
    logits = torch.randn(50, 4, 3, generator=torch.Generator().manual_seed(0))
    states = [masking.prepare(fresh, step) for masking in (Uniform(), PAPL(alpha=0))]
    assert torch.equal(states[0].masked, states[1].masked)
    assert torch.equal(Uniform().loss(states[0], logits), PAPL(alpha=0).loss(states[1], logits))


def test_uniform_masks_a_uniform_count_of_at_least_one_and_never_the_prompt():
    rows = 20_000
    masked = Uniform().prepare(batch_of([[0] * 5] * rows, [[0, 1, 1, 1, 1]] * rows), step_at(rows=rows)).masked
    assert not masked[:, 0].any()
    # With t uniform, 0 to 4 masks are equally likely; the rows with none get one.
    assert (masked.sum(dim=-1).bincount() / rows).tolist() == pytest.approx([0, 0.4, 0.2, 0.2, 0.2], abs=0.015)
    assert masked[:, 1:].float().mean(dim=0).tolist() == pytest.approx([0.55] * 4, abs=0.015)


@pytest.mark.parametrize("masking", [Uniform(), PAPL(), PUMA()])
def test_a_problem_with_nothing_to_mask_costs_nothing(masking):
    state = masking.prepare(batch_of([[0, 0]], [[0, 0]]), step_at())
    assert masking.loss(state, logits_for_token_zero([0.5, 0.5])).tolist() == [0]


def test_puma_follows_its_chain_step_by_step():
    puma, step, mask = PUMA(k_start=3, k_end=3), step_at(rows=2), 3
    maskable = [[0, 1, 1, 1, 1, 1]] * 2
    first, second = batch_of([[2, 1, 1, 1, 1, 1]] * 2, maskable), batch_of([[2, 2, 2, 2, 2, 2]] * 2, maskable)
    # The model favours token 0, which is wrong: the chain must reveal the true tokens all the same.
    logits = logits_for_token_zero([0.99, 0.6, 0.8, 0.55, 0.85, 0.7], [0.99, 0.95, 0.96, 0.6, 0.97, 0.98])
    expected = [
        [[2, mask, mask, mask, mask, mask], [2, mask, mask, mask, mask, mask]],
        [[2, mask, 1, mask, 1, mask], [2, 1, 1, mask, 1, 1]],  # ceil(5 / 3) = 2; all four above 0.9
        [[2, 1, 1, mask, 1, 1], [2, mask, mask, mask, mask, mask]],  # ceil(3 / 2) = 2; a fresh problem
        [[2, mask, mask, mask, mask, mask], [2, 2, 2, mask, 2, 2]],
        [[2, mask, 2, mask, 2, mask], [2, mask, mask, mask, mask, mask]],  # the stage began again at 0
    ]
    for index, tokens in enumerate(expected):
        state = puma.prepare(second if index else first, step)
        assert state.inputs.tokens.tolist() == tokens
        puma.observe(state, logits, step)


def test_puma_raises_k_in_equal_steps_over_the_first_third():
    puma = PUMA(k_start=3, k_end=16, k_increment=3)
    stages = [int(puma.stages(torch.tensor((step + 0.5) / 150))) for step in range(150)]
    assert stages == [3] * 10 + [6] * 10 + [9] * 10 + [12] * 10 + [15] * 10 + [16] * 100


def test_noise_follows_the_row_and_differs_by_purpose():
    noise = noise_for(4000)
    assert torch.equal(noise.uniform("a", 5)[7, :3], type(noise)(noise.keys[7:8]).uniform("a", 3)[0])
    draws = torch.cat([noise.uniform("a", 2), noise.uniform("b", 2)], dim=1)
    torch.testing.assert_close(draws.T.corrcoef(), torch.eye(4), atol=0.06, rtol=0)


def test_the_oracle_masking_reveals_uniformly_long_prefixes_with_ties_shuffled():
    rows = 6000
    batch = batch_of([[0] * 4] * rows, maskable=[[1, 0, 1, 1]] * rows, ranks=[[5, 0, 2, 2]] * rows)
    states, counts = (
        OraclePrefix(rho=1).prepare(batch, step_at(rows=rows)).masked.int().unique(dim=0, return_counts=True)
    )
    assert states.tolist() == [[1, 0, 0, 0], [1, 0, 0, 1], [1, 0, 1, 0], [1, 0, 1, 1]]
    assert (counts / rows).tolist() == pytest.approx([1 / 3, 1 / 6, 1 / 6, 1 / 3], abs=0.02)

    uniform = Uniform().prepare(batch, step_at(rows=rows)).masked
    assert torch.equal(OraclePrefix(rho=0).prepare(batch, step_at(rows=rows)).masked, uniform)
    last_shown = [
        (~m[:, 0]).float().mean() for m in (uniform, OraclePrefix(rho=0.25).prepare(batch, step_at(rows=rows)).masked)
    ]
    assert last_shown[1] / last_shown[0] == pytest.approx(0.75, abs=0.03)


def test_a_share_of_pumas_rows_trains_under_uniform_masks_while_their_chains_wait():
    rows = 4000
    puma, step, fresh = PUMA(k_start=4, k_end=4, uniform_share=0.25), step_at(rows=rows), batch_of([[0] * 8] * rows)
    state = puma.prepare(fresh, step)
    puma.observe(state, torch.zeros(rows, 8, 3), step)
    waited = puma.state_dict()["stage"][:, 0] == 0
    assert waited.float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert torch.equal(state.masked[waited], Uniform().prepare(fresh, step).masked[waited])
    assert state.masked[~waited].all()
    assert torch.equal(puma.state_dict()["masked"].sum(dim=-1), torch.where(waited, 8, 6))


def test_a_masking_can_read_the_rate_that_it_drew():
    state = Uniform().prepare(batch_of([[0] * 5000] * 8), step_at(rows=8))
    torch.testing.assert_close(state.masked.float().mean(dim=-1), state.rate, atol=0.03, rtol=0)


@pytest.mark.parametrize("fillers", [1, 60])
def test_the_fillers_weigh_as_one_token_however_many_they_are(fillers):
    batch = replace(batch_of([[0] * (3 + fillers)]), filler=torch.arange(3 + fillers)[None] >= 3)
    logits = logits_for_token_zero([0.5] * 3 + [0.25] * fillers)
    assert Uniform().loss(TrainingState(batch, batch.maskable), logits).item() == pytest.approx(
        (3 * log(2) + log(4)) / 4
    )


@pytest.mark.parametrize(
    ("schedule", "mean_rate"), [("linear", 1 / 2), ("cosine", 1 - 2 / pi), ("sine", 2 / pi), ("square", 1 / 3)]
)
def test_under_every_schedule_the_elbo_of_a_model_that_ignores_the_context_is_its_mean_loss(schedule, mean_rate):
    masking, rows = Uniform(schedule=schedule, weighting="elbo"), 100_000
    state = masking.prepare(batch_of([[0] * 4] * rows, [[0, 1, 1, 1]] * rows), step_at(rows=rows))
    assert not state.masked[:, 0].any()
    assert state.masked[:, 1:].float().mean() == pytest.approx(mean_rate, abs=0.005)
    losses = masking.loss(state, logits_for_token_zero([0.1, 0.5, 0.25, 0.125]).expand(rows, -1, -1))
    assert losses.mean() == pytest.approx(log(4), rel=0.03)
    if schedule == "linear":
        all_masked = state.masked[:, 1:].all(dim=-1)
        torch.testing.assert_close(losses[all_masked], log(4) / state.rate[all_masked])


def test_staggered_puma_spreads_its_rows_over_all_stages_and_mask_counts():
    rows, fresh = 512, batch_of([[0] * 32] * 512, vocabulary=2)
    unsure, found = torch.zeros(rows, 32, 2), {}
    for staggered in (False, True):
        puma, counts = PUMA(k_start=8, k_end=8, staggered=staggered), []
        for seed in range(16):
            step = TrainingStep(torch.tensor(0.0), noise_for(rows, seed), predict=None)
            state = puma.prepare(fresh, step)
            counts.append(state.masked.sum(dim=-1))
            puma.observe(state, unsure, step)
        found[staggered] = torch.stack(counts)
    assert found[False].unique().tolist() == list(range(4, 33, 4))
    assert all(len(counts.unique()) == 32 for counts in found[True][:2])
    assert (found[True] == 32).float().mean() < 0.03
