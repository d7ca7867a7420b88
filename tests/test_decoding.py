from itertools import groupby

import pytest
import torch
from mdm.tasks.text import Text
from mdm.tasks.text.layout import TextLayout
from scripting import decode, order_of, scripted
from tiny import batch_of, noise_for

import mdm
from mdm import Decoder, Move, UserError
from mdm.config.building import build_decoder
from mdm.decoding.checked import Checked
from mdm.decoding.confidence import Confidence
from mdm.decoding.oracle import Oracle
from mdm.decoding.random import Random
from mdm.decoding.remask import Remask
from mdm.decoding.repair import Repair
from mdm.denoiser.scores import SCORES
from mdm.evaluation.solving import solve
from mdm.problem.batch import encode
from mdm.problem.noise import Noise

# Top probability .6 .55 .56 .4; margin .25 .32 .125 .05; entropy .82 1.00 .71 1.08; top logit at position 3.
DISAGREEING = torch.tensor([[0.6, 0.35, 0.05], [0.55, 0.23, 0.22], [0.56, 0.435, 0.005], [0.4, 0.35, 0.25]]).log()
DISAGREEING[3] += 5


@pytest.mark.parametrize(
    ("score", "order"),
    [("probability", [0, 2, 1, 3]), ("logit", [3, 0, 2, 1]), ("margin", [1, 0, 2, 3]), ("entropy", [2, 0, 1, 3])],
)
def test_each_score_gives_its_own_order(score, order):
    assert order_of(Confidence(score=score), DISAGREEING) == [[position] for position in order]


@pytest.mark.parametrize("score", [name for name in SCORES if name != "rounded_probability"])
def test_saturated_probabilities_do_not_fall_to_the_leftmost(score):
    assert order_of(Confidence(score=score), [[30, 0, 0], [50, 0, 0], [40, 0, 0]]) == [[1], [2], [0]]


def test_the_order_is_chosen_again_after_each_commit():
    def predict(inputs):  # once the middle is known, the end is surer than the start
        known = inputs.tokens[0, 1] != 3
        return torch.tensor([[[2.0, 0, 0], [0, 3, 0], [0, 0, 9 if known else 1]]])

    decoded = decode(predict, Confidence(), batch_of([[0, 0, 0]]), noise_for(1), detail="everything")
    assert [(event.position, event.token) for event in decoded.trajectories[0]] == [(1, 1), (2, 2), (0, 0)]
    assert decoded.trajectories[0][0].probability == pytest.approx(torch.e**3 / (torch.e**3 + 2))


def test_the_oracle_follows_ranks_and_breaks_ties_by_confidence():
    assert order_of(Oracle(), DISAGREEING, ranks=[[2, 1, 1, 0]]) == [[3], [2], [1], [0]]


def test_several_positions_a_pass():
    assert order_of(Confidence(per_pass=3), DISAGREEING) == [[0, 1, 2], [3]]
    assert order_of(Confidence(threshold=0.555), DISAGREEING) == [[0, 2], [1], [3]]
    assert order_of(Oracle(threshold=0.5), DISAGREEING, ranks=[[2, 1, 1, 0]]) == [[3], [1, 2], [0]]


def test_the_random_order_is_uniform_and_belongs_to_the_problem():
    noise, predict = noise_for(1200), scripted(DISAGREEING)
    together = decode(predict, Random(), batch_of([[0] * 4] * 1200), noise, detail="everything").trajectories
    assert (
        decode(predict, Random(), batch_of([[0] * 4]), Noise(noise.keys[5:6]), detail="everything").trajectories
        == together[5:6]
    )
    firsts = torch.tensor([events[0].position for events in together]).bincount() / 1200
    assert firsts.tolist() == pytest.approx([0.25] * 4, abs=0.05)


def test_a_temperature_samples_from_the_tempered_distribution():
    predict = scripted(torch.tensor([[0.6, 0.3, 0.1]]).log())
    tokens = decode(predict, Confidence(temperature=0.5), batch_of([[0]] * 4000), noise_for(4000)).tokens
    assert (tokens[:, 0].bincount() / 4000).tolist() == pytest.approx([36 / 46, 9 / 46, 1 / 46], abs=0.025)


def test_finished_rows_leave_the_batch_and_the_prompt_stays():
    sizes = []

    def predict(inputs):
        sizes.append(len(inputs.tokens))
        return scripted([[1, 0, 0]] * 3)(inputs)

    decoded = decode(predict, Confidence(), batch_of([[2] * 3] * 3, [[0, 0, 1], [1, 1, 1], [0, 0, 0]]), noise_for(3))
    assert decoded.tokens.tolist() == [[2, 2, 0], [0, 0, 0], [2, 2, 2]]
    assert (decoded.passes.tolist(), sizes) == ([1, 3, 0], [2, 1, 1])


def test_a_decoder_sees_neither_the_answer_nor_ranks_that_it_did_not_ask_for():
    class Spy(Decoder):
        def priority(self, state, logits):
            assert state.ranks is None
            assert 2 not in state.inputs.tokens
            return logits[..., 0]

    assert decode(scripted([[1, 0, 0]] * 2), Spy(), batch_of([[2, 2]]), noise_for(1)).tokens.tolist() == [[0, 0]]


def test_a_decoder_that_never_finishes_is_an_error_unless_it_has_a_budget():
    class Dither(Confidence):
        def move(self, state, predict):
            predict(state.inputs)  # counted too
            move = super().move(state, predict)
            return Move(move.commit, move.tokens, move.logits, remask=~state.masked)

    arguments = scripted([[1, 0, 0]] * 2), Dither(), batch_of([[0, 0]]), noise_for(1), "everything"
    with pytest.raises(UserError, match=r"Dither has made 1,536 moves .* `pass_budget`"):
        decode(*arguments)
    Dither.pass_budget = lambda self, state: 16
    decoded = decode(*arguments)
    assert decoded.passes.tolist() == [16]
    assert decoded.out_of_budget.tolist() == [True]
    assert [event[:3] for event in decoded.trajectories[0][:3]] == [(0, 0, 0), (1, 0, 3), (1, 1, 0)]


def believer(wishes):
    """Wants `wishes[0]` at each position while the last one is hidden, and `wishes[1]` once it shows."""

    def predict(inputs):
        wanted = torch.tensor(wishes)[(inputs.tokens[:, -1] != 3).long()]
        return torch.nn.functional.one_hot(wanted, 3) * (9.0 - torch.arange(len(wishes[0])))[:, None]

    return predict


def test_remask_redoes_what_the_model_no_longer_believes_and_pays_for_it():
    batch = batch_of([[0] * 4] * 2, maskable=[[1, 1, 1, 1], [0, 1, 1, 1]])
    predict = believer([[1, 0, 0, 2], [2, 0, 0, 2]])
    assert decode(predict, Confidence(), batch, noise_for(2)).tokens[0].tolist() == [1, 0, 0, 2]
    decoded = decode(predict, Remask(groups=2), batch, noise_for(2), detail="everything")
    assert decoded.tokens.tolist() == [[2, 0, 0, 2], [0, 0, 0, 2]]
    assert decoded.passes.tolist() == [4 + 2 + 1 + 2, 3 + 2]  # decode, review, redo, review; the second needs no redo
    withdrawn, redone = decoded.trajectories[0][4:]
    assert (withdrawn[:3], redone[:3]) == ((4, 0, 3), (5, 0, 2))
    assert withdrawn.probability < 0.001


@pytest.mark.parametrize(("rounds", "passes"), [(1, 3 + 6), (2, 3 + 12), (100, 3 + 600)])
def test_remask_ends_with_a_whole_answer_even_if_it_always_doubts(rounds, passes):
    decoded = decode(scripted([[0.1, 0, 0]] * 3), Remask(rounds=rounds), batch_of([[0] * 3]), noise_for(1))
    assert (decoded.tokens.tolist(), decoded.passes.item()) == ([[0, 0, 0]], passes)


@pytest.mark.parametrize("temperature", [1e-39, 1e-300])
def test_a_tiny_temperature_takes_the_most_likely_token(temperature):
    decoded = decode(scripted([[1, 9, 5]]), Confidence(temperature=temperature), batch_of([[0]] * 50), noise_for(50))
    assert decoded.tokens.unique().tolist() == [1]


@pytest.mark.parametrize("remedy", [Remask, Checked, Repair])
def test_a_remedy_starts_from_any_decoder(remedy):
    class Backwards(Decoder):
        def priority(self, state, logits):
            return torch.arange(4.0).expand_as(state.masked)

    def order(decoder):
        return order_of(decoder, [[9 - position, 0, 0] for position in range(4)], ranks=[[1, 0, 3, 2]])

    assert order(remedy()) == [[0], [1], [2], [3]]
    assert order(remedy(base=Backwards())) == [[3], [2], [1], [0]]
    assert order(remedy(base="oracle")) == order(remedy(base=remedy(base="oracle"))) == [[1], [0], [3], [2]]
    with pytest.raises(UserError, match="write base=NAME:per_pass=VALUE"):
        remedy(base="random", per_pass=2)


def surer_to_the_right(inputs):
    """Token 1 everywhere, except for the end token 0 at the last two positions."""
    positions = torch.arange(inputs.tokens.shape[1])
    guesses = torch.nn.functional.one_hot((positions < len(positions) - 2).long(), 3)
    return (guesses * (3.0 + positions[:, None])).expand(len(inputs.tokens), -1, -1)


@pytest.mark.parametrize(
    ("label", "moves"),
    [
        ("confidence:block=3", [[3], [2], [1], [6], [5], [4], [7]]),
        ("confidence:block=3,threshold=0.5", [[1, 2, 3], [4, 5, 6], [7]]),
        ("confidence:block=3,per_pass=2", [[2, 3], [1], [5, 6], [4], [7]]),
        ("entropy_bound:block=4,gamma=9", [[1, 2, 3, 4], [5, 6, 7]]),
        ("confidence:end_last=true,threshold=0.5", [[1, 2, 3, 4, 5], [6, 7]]),
        ("repair:block=4,threshold=0.5", [[1, 2, 3, 4], [5, 6, 7]]),
        ("checked:orders=backward,block=4,per_pass=3", [[2, 3, 4], [1], [5, 6, 7]]),
    ],
)
def test_blocks_go_from_the_left_and_the_end_token_can_wait(label, moves):
    batch = batch_of([[2] * 8], maskable=[[0] + [1] * 7])
    (events,) = decode(surer_to_the_right, build_decoder(label), batch, noise_for(1), "standing").trajectories
    assert [[event.position for event in own] for _, own in groupby(events, lambda event: event.step)] == moves


def test_top_p_samples_among_the_fewest_tokens_that_reach_it():
    def predict(inputs):
        return torch.tensor([0.15, 0.5, 0.05, 0.3]).log().expand(*inputs.tokens.shape, 4)

    decoder = build_decoder("confidence:temperature=1,top_p=0.75")
    counts = decode(predict, decoder, batch_of([[0]] * 2000, vocabulary=4), noise_for(2000)).tokens.flatten().bincount()
    assert (counts / 2000).tolist() == pytest.approx([0, 0.625, 0, 0.375], abs=0.03)
    assert counts[0] == counts[2] == 0


class Copier(mdm.Denoiser):
    """Knows each answer, which is its prompt. It is surest of the last positions, and counts those that it computes."""

    def __init__(self, layout, prompt):
        super().__init__(layout.specification)
        self.right, self.computed = encode(layout, [mdm.Problem(prompt, prompt, 0)]).select(slice(None)).tokens[0], 0

    def forward(self, inputs, window):
        sureness = torch.arange(len(self.right))[:, None] + 5.0
        return (sureness * torch.eye(self.specification.mask_token)[self.right])[None, window]

    def logits_at(self, inputs, positions):
        self.computed += positions.numel()
        return super().logits_at(inputs, positions)


class Echo(mdm.Task):
    symbols, edges, prompt_length, answer_length = "ab", (0,), 2, 48


@pytest.mark.parametrize(
    "layout", [mdm.SequenceLayout(Echo()), TextLayout(Text(vocabulary=["a", "b"], max_prompt=2, max_answer=48))]
)
@pytest.mark.parametrize(
    ("decoder", "most"),
    [
        ("confidence", 3),
        ("left_to_right", 3),
        ("random", 8),
        ("confidence:block=8", 3),
        ("confidence:end_last=true", 48),
    ],
)
def test_what_follows_the_end_takes_no_passes_of_its_own(layout, decoder, most):
    (solution,) = solve(Copier(layout, "ab"), layout, ["ab"], build_decoder(decoder))
    assert solution.tokens == [token for token, _ in layout.write(mdm.Problem("ab", "ab", 0))]
    assert solution.passes <= most
    assert (solution.passes == 48) == ("end_last" in decoder)


def test_logits_are_computed_only_for_the_masks_of_the_open_block():
    layout = mdm.SequenceLayout(Echo())
    solve(denoiser := Copier(layout, "ab"), layout, ["ab"], build_decoder("confidence:block=4,end_last=true"))
    assert denoiser.computed == 4 * 45 + 3 + 2 + 1
