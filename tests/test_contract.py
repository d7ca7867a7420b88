"""One suite over every task and layout, and proof that its checks can fail."""

import inspect
import zlib
from itertools import islice
from random import random

import pytest
import torch
from mdm.tasks.addition import Addition, ColumnLayout
from tiny import ROOT, SMALL_TASKS

import mdm
from mdm import testing
from mdm.config import registry
from mdm.data.splits import draw
from mdm.denoiser.calling import Predictor
from mdm.denoiser.transformer import Transformer
from mdm.problem.batch import encode

VARIANTS = [
    *((name, {}) for name in SMALL_TASKS),
    ("addition", {"digits": 3, "paper_tests": True}),
    ("countdown", {"numbers": 3, "max_number": 20}),
    ("listops", {"median": "upper", "max_arguments": 6, "max_depth": 3}),
    ("maze", {"paper_tests": True}),
    ("sudoku", {"oracle": "technique"}),
    ("sudoku", {"size": 4}),
    ("sudoku", {"size": 4, "several_solutions": True}),
    ("colouring", {}),
]


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_every_task_keeps_the_contract(name, options, check):
    registry.load_plugins([ROOT / "examples/graph_colouring.py"])
    check(registry.build("task", name, options))


def test_every_built_in_task_is_covered():
    assert {*SMALL_TASKS, "text", "reasoning_gym"} == registry.BUILT_IN["task"].keys()  # those two are in test_text.py


class LeakyLayout(ColumnLayout):
    def encode(self, problem):
        return super().encode(problem)._replace(context=[[int(unit)] * 2 for unit in self.task.units(problem)])


class OneDigit(Addition):
    """Its answers have no two units to exchange."""

    answer_length = 1
    units = lambda self, problem: [problem.answer]  # noqa: E731
    generate = lambda self, rng: mdm.Problem(f"{rng.integers(10**6)}+1", str(rng.integers(1, 10)), 0)  # noqa: E731


def faulty(parent=Addition, **members):
    return type("Faulty", (parent,), members)()


# For every complaint of every check, a task that earns it.
FAULTS = {
    "one seed gave different": faulty(generate=lambda self, rng: self.solve(f"{int(random() * 1e9)}+1")),
    "two seeds gave the same": faulty(generate=lambda self, rng: self.solve("1+1")),
    "two splits may share it": faulty(canonical=lambda self, prompt: f"{prompt} {random()}"),
    "could be drawn": faulty(canonical=lambda self, prompt: "all alike"),
    "`solve` changes the canonical": faulty(solve=lambda self, prompt: Addition.solve(self, "1+1")),
    "`canonical` takes": faulty(canonical=lambda self, prompt: str(zlib.crc32(prompt.encode()) % 40)),
    "`solve` gave": faulty(solve=lambda self, prompt: mdm.Problem(prompt, "0", 0)),
    "back from": faulty(join=lambda self, prompt, units: "".join(reversed(units))),
    "rejects the reference": faulty(verify=lambda self, problem, answer: False),
    "the verifier accepts '": faulty(verify=lambda self, problem, answer: problem.answer.startswith(answer)),
    "accepts most answers": faulty(OneDigit, verify=lambda self, problem, answer: len(answer) == 1),
    "was found: override": faulty(construct=lambda self, rng, stratum: []),
    "rates it": faulty(construct=lambda self, rng, stratum: [mdm.Problem("1+1", "2", stratum.low)]),
    "one rank a unit": faulty(order=lambda self, problem: [0]),
    "a rank is outside": faulty(order=lambda self, problem: [-1] * self.answer_length),
    "does not cover each unit": faulty(dependencies=lambda self, problem: [[]]),
    "ranks too early": faulty(order=lambda self, problem: range(self.answer_length)),
    "gives away the answer": faulty(layouts={"leaky": LeakyLayout}),
    "broke the answer": faulty(symmetry=lambda self, rng: mdm.Symmetry(range(65), range(33), {"1": "2"})),
    "a symmetry changed": faulty(
        symmetry=lambda self, rng: mdm.Symmetry([*range(33, 65), 32, *range(32)], range(33)),
        canonical=lambda self, prompt: prompt,
    ),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_each_complaint_is_earned_by_a_faulty_task(complaint):
    (check,) = [check for check in testing.CHECKS if complaint.rstrip(" '") in inspect.getsource(check)]
    with pytest.raises(AssertionError, match=complaint):
        check(FAULTS[complaint])


def test_no_complaint_lacks_a_faulty_task():
    assert sum(inspect.getsource(check).count("_require(") for check in testing.CHECKS) == len(FAULTS)


@pytest.mark.parametrize("layout", ["sequence", "inplace"])
@pytest.mark.parametrize("name", SMALL_TASKS)
def test_logits_are_the_same_alone_in_a_padded_batch_and_without_a_window(name, layout):
    task = registry.build("task", name, SMALL_TASKS[name])
    layout = registry.build_layout(layout, task)
    shorter = {"countdown": "3,4,5,12", "maze": "#####\n#S E#\n#####"}
    problems = [*islice(draw(task, 0, None), 5), *([task.solve(shorter[name])] if name in shorter else [])]
    torch.manual_seed(0)
    denoiser = Transformer(layout.specification, layers=2, width=32, qk_norm=True).eval()
    for weight in denoiser.hidden_matrices():
        torch.nn.init.normal_(weight, std=0.2)  # so that attention matters
    batch = encode(layout, problems).select(slice(None))
    assert batch.padding.any() == (
        name in ("countdown", "listops", "maze") or (name == "program" and layout.context_size == 0)
    )
    together = Predictor(denoiser, batch.window)(batch.inputs(batch.maskable))
    padded = denoiser(batch.inputs(batch.maskable), slice(None))  # as a GPU computes it: without trimming
    torch.testing.assert_close(together[batch.maskable], padded[batch.maskable], atol=1e-4, rtol=0)
    assert together.shape[-1] == batch.mask_token  # the mask has no logit
    for row, problem in enumerate(problems):
        one = encode(layout, [problem]).select(slice(None))
        alone = denoiser(one.inputs(one.maskable), slice(None))[one.maskable]
        torch.testing.assert_close(together[row][batch.maskable[row]], alone, atol=1e-4, rtol=0)


def test_a_sequence_ends_with_maskable_fillers_that_rank_last():
    task = registry.build("task", "listops", {})
    layout = registry.build_layout("sequence", task)
    problem = task.solve("[MAX 2 [MIN 3 4 ] 1 ]")
    written = list(zip((token for token, _ in layout.write(problem)), layout.encode(problem).ranks, strict=True))
    fillers = [f"<pad{index % 16}>" for index in range(17)]
    assert written == [("3", 0), ("3", 1), *((token, 2) for token in ["<end>", *fillers])]
