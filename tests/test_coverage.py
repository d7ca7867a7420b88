import shutil

import pytest
import torch
from tiny import TINY, batches_of, metrics_of, parts_for

import mdm
from mdm.data.sets import ProblemSets
from mdm.masking.base import TrainingStep
from mdm.system.cluster import Cluster
from mdm.training.coverage import Coverage


@pytest.mark.parametrize(
    "overrides",
    [{}, {"task": "listops", "layout": "sequence"}, {"task": "sudoku", "data.symmetries": True}],
    ids=["addition", "listops", "sudoku under symmetries"],
)
def test_coverage_equals_a_count_by_hand(overrides):
    plan, data = parts_for(overrides | {"data.batch_size": 32, "data.train_size": 40})
    draw, task = next(batches_of(data, 32)), plan.layout.task
    state = plan.masking.prepare(draw.fresh, TrainingStep(torch.tensor(0.0), draw.noise, None))
    weights = torch.rand(state.masked.shape, generator=torch.Generator().manual_seed(0)) * state.masked
    sets = ProblemSets.of(plan.settings, plan.layout)
    expected = torch.zeros(len(task.edges), 2)
    for row, (index, symmetry) in enumerate(state.batch.origin.tolist()):
        problem, slots = sets.training[index], data.problems.maskable[index].nonzero()[:, 0]
        if data.symmetries:
            slots = data.symmetries[0][symmetry].argsort()[slots]
        units = [unit for _, unit in plan.layout.write(problem)]
        position = dict(zip(units, slots.tolist(), strict=True))
        stratum = [problem.difficulty in stratum for stratum in task.strata()].index(True)
        for unit, needed in enumerate(task.dependencies(problem)):
            if needed:
                ready = not any(state.masked[row, position[other]] for other in needed)
                expected[stratum] += weights[row, position[unit]] * torch.tensor([ready, 1])
    assert 0 < expected[:, 0].sum() < expected[:, 1].sum()
    torch.testing.assert_close(Coverage(sets, data, Cluster(torch.device("cpu"))).of(state, weights), expected)


def test_the_logged_coverage_is_what_the_masking_implies():
    """With one operator inside another, the outer is masked alone in a third of the states, and with the inner
    one in another third, where it has half the weight."""
    task = {"name": "listops", "max_depth": 2, "max_operators": 2}
    run = mdm.train(TINY, overrides={"task": task, "data.batch_size": 512, "data.stratum_size": 0})
    assert [float(row["coverage/2+"]) for row in metrics_of(run.path)] == pytest.approx([2 / 3] * 12, abs=0.1)
    assert run.results()["training"]["coverage"] == {"2+": pytest.approx(2 / 3, abs=0.03)}  # depth 1 needs nothing


def test_passes_and_coverage_survive_a_resume_between_two_logged_rows():
    overrides = {"trainer.snapshot_interval": 7, "trainer.accumulate_grad_batches": 2}
    whole = mdm.train(TINY, overrides=overrides, out="whole").results()["training"]
    shutil.copytree("whole", "cut")
    shutil.copy("cut/checkpoints/step-7.ckpt", "cut/checkpoints/last.ckpt")
    cut = mdm.train(out="cut", resume=True).results()["training"]
    assert (cut["passes"], cut["coverage"]) == (24, whole["coverage"])
    assert cut["seconds"] > 0
