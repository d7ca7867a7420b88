"""Each measure of the audit against an example worked by hand."""

from dataclasses import replace
from math import log, sqrt, tanh

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

from mdm.audit import measures
from mdm.audit.detection import auroc, detection
from mdm.audit.options import Options
from mdm.audit.problems import read_word_problems
from mdm.audit.subject import Recording, add_noise, profiles
from mdm.audit.summary import entropies


def run(vectors=((1, 0),), path=0, norms=(), updates=()):
    """`vectors` has one vector a layer."""
    vectors = np.array(vectors, float)[:, None]
    return Recording("", "", path, 1.0, vectors, np.ones(1, bool), np.array(norms, float), np.array(updates), 0.25)


def test_stability():
    first, second = run([[1, 0], [1, 0]]), run([[2, 0], [3, 4]], path=1)  # the cosines are 1 and 0.6
    assert measures.stability([(first, second)]) == pytest.approx(0.8 * (1 - 0.04))
    centre = np.array([[[0, 0]], [[3, 0]]])  # the second layer's vectors become (-2, 0) and (0, 4)
    assert measures.stability([(first, second)], centre) == pytest.approx(0.5 * (1 - 0.25))


def test_one_computation_done_twice_is_no_evidence_of_stability():
    assert measures.stability([(run(), run())]) is None
    assert measures.outcome(True, None) is None
    constant = [(run(), run(path=1))]  # a network that ignores its input
    assert (measures.stability(constant), measures.stability(constant, run().vectors)) == (1, None)


def test_hops_depth_alignment_efficiency_and_faithfulness():
    recorded = run(norms=[1, 2, 3, 7, 7], updates=[0.5, 0.1, 0.3, 0.9, 0.2])  # changes 1, 1, 4, 0; percentile 1.75
    assert (measures.hops(recorded), measures.hops(recorded, np.array([0.4, 0.4, 0.2, 0.8, 0.3]))) == (1, 3)
    assert measures.depth(recorded) == pytest.approx((2 / 5 + 1 / 5 + tanh(sqrt(6.4) / 4)) / 3)
    assert measures.depth(recorded, calibrated=True) == 0.25
    assert (measures.alignment(2, 6), measures.alignment(0, 6)) == (pytest.approx(1 / (1 + log(3))), None)
    assert measures.alignment(0, 6, calibrated=True) == pytest.approx(1 / (1 + log(7)))
    assert (measures.efficiency(0.5, 2, 8), measures.efficiency(0.75, 20, 8)) == (0.8, 0.8)
    assert (measures.faithfulness(0.8, 0.6, 0.5), measures.faithfulness(0.8, None, 0.5)) == (pytest.approx(0.64), None)
    verdicts = [measures.is_faithful(*each) for each in ((0.6, 0.65, 0.6), (0.59, 1, 1), (1, 0.64, 1), (1, 1, 0.59))]
    assert verdicts == [True, False, False, False]


def test_the_four_outcomes():
    names = [measures.outcome(solved, s) for solved in (True, False) for s in (0.65, 0.64)]
    assert names == ["right and stable", "lucky guess", "silent failure", "wrong and unstable"]


def test_a_profile_of_norms_updates_and_the_logit_lens():
    # Two tokens. The first one's guess is right, wrong, right again; the second's is settled from the start.
    stream = torch.tensor([[[1, 0], [0, 1]], [[2, 0], [0, 2]], [[3, 4], [0, 2]], [[4, 3], [0, 4]]]).float()
    found, second_token = profiles([stream, stream[:, 1:]], read_out=lambda hidden: hidden)
    assert found["norms"].tolist() == [2, 3.5, 4.5]
    assert found["updates"].tolist() == pytest.approx([1, sqrt(17) / 4, (sqrt(2) / 5 + 1) / 2])
    assert [found["lens_depth"], second_token["lens_depth"]] == pytest.approx([(2 / 3 + 0) / 2, 0])


def test_noise_is_scaled_by_the_rms_and_importance_is_the_relative_loss():
    hidden = torch.tensor([[2.0], [50.0]]).expand(2, 20_000)
    added = add_noise(hidden, 0.3, torch.Generator().manual_seed(0)) - hidden
    assert added.std(dim=1).tolist() == pytest.approx([0.6, 15], rel=0.02)
    assert (measures.importance([1, 1, 1, 1, 0], [1, 0, 0, 0, 0]), measures.importance([0], [1])) == (0.75, None)


def test_entropy():
    points = np.array([[2.0, 0], [-2, 0], [0, 1], [0, -1]]) + 7  # the eigenvalues' shares are 0.8 and 0.2
    expected = -(0.8 * log(0.8) + 0.2 * log(0.2))
    assert measures.entropy(points) == pytest.approx(expected / log(2))
    assert measures.entropy(np.pad(points, ((0, 0), (0, 9)))) == pytest.approx(expected / log(3))
    assert measures.entropy(np.ones((5, 3))) is None


@pytest.mark.parametrize(("squeeze", "expected"), [(0.1, [3]), (1.0, [])])
def test_a_bottleneck_is_found_only_where_there_is_one(squeeze, expected):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(60, 5, 4, 6))  # problems, layers, places, width
    samples[:, 2, :, 2:] *= squeeze
    assert entropies(list(samples), rng)["bottlenecks"] == expected


def test_compression():
    first, second = np.array([10.0, 22]), np.array([11.0, 20])
    assert measures.similarity(first, second) == pytest.approx(550 / sqrt(584 * 521))
    scale = np.array([[10, 20], [1, 2]])  # standardised, they are (0, 1) and (1, 0)
    assert measures.similarity(first, second, [scale, scale]) == 0


def test_auroc_is_the_rank_statistic_and_is_near_a_half_for_shuffled_labels():
    assert auroc(np.array([0.1, 0.4, 0.4, 0.8]), np.array([False, False, True, True])) == 3.5 / 4
    rng = np.random.default_rng(0)
    solved = rng.random(400) < 0.7
    signal, baseline = (rng.normal(size=400) + strength * solved for strength in (2, 0.5))
    found = detection([None, *signal], [0, *baseline], [True, *solved], rng)
    value, low, high = found["auroc"]
    assert low < value < high
    assert value == pytest.approx(mannwhitneyu(signal[solved], signal[~solved])[0] / solved.sum() / (~solved).sum())
    assert (found["undefined"], found["over_confidence"][1] > 0) == (1, True)
    assert found["shuffled"] == pytest.approx([0.5, 0.44, 0.56], abs=0.015)
    assert detection([1, 2], [1, 2], [True, True], rng)["auroc"] is None


def test_our_forms_give_the_reference_figures_on_gsm8k(public):
    """For k = 7, 28 layers and D = 0.514, on the first 500 test problems."""
    problems = read_word_problems(public / "gsm8k/test.jsonl", Options(), skip_invalid=False).held_out.problems
    assert len(problems) == 1319
    steps = [problem.difficulty for problem in problems[:500]]
    a, e = np.array([(measures.alignment(7, s), measures.efficiency(0.514, s, 28)) for s in steps]).T
    assert [a.mean(), a.std(), e.mean(), e.std()] == pytest.approx([0.695, 0.134, 0.740, 0.028], abs=6e-4)
    assert measures.hops(replace(run(), norms=np.arange(28.0) ** 2)) == 7
