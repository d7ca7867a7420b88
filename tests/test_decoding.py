import pytest
import torch
from scripting import decode, order_of, scripted
from tiny import batch_of, noise_for

from mdm import Decoder, Move, UserError
from mdm.decoding.checked import Checked
from mdm.decoding.confidence import Confidence
from mdm.decoding.oracle import Oracle
from mdm.decoding.random import Random
from mdm.decoding.remask import Remask
from mdm.decoding.repair import Repair
from mdm.denoiser.scores import SCORES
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
