"""The contract that every task keeps, as checks to run on your own.

    mdm.testing.check_task(MyTask())

Or one test a check, with pytest:

    @pytest.mark.parametrize("check", mdm.testing.CHECKS)
    def test_contract(check):
        check(MyTask())

A check raises AssertionError with the problem that broke it. Those about tensors cover every layout.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, cycle, islice, pairwise

import torch

from mdm.config.registry import build_layout
from mdm.data.splits import Split, draw, stream
from mdm.problem.batch import encode
from mdm.problem.layout import Layout
from mdm.problem.task import Problem, Task

__all__ = ["CHECKS", "check_task"]

_COUNT = 20


def same_seed_gives_the_same_problems(task: Task) -> None:
    _require(_sample(task, seed=1) == _sample(task, seed=1), "one seed gave different problems: draw with `rng` alone")
    _require(_sample(task, seed=1) != _sample(task, seed=2), "two seeds gave the same problems")


def splits_are_disjoint(task: Task) -> None:
    splits: tuple[Split, ...] = ("train", "validation", "test")
    samples = {split: _sample(task, split=split) for split in splits}
    for split, problems in samples.items():
        _require(bool(problems), f"no {split} problem could be drawn: `canonical` must tell problems apart")
    for a, b in combinations(samples.values(), 2):
        _require(not {p.prompt for p in a} & {p.prompt for p in b}, "two splits share a problem")


def solving_a_prompt_gives_its_problem(task: Task) -> None:
    for problem in _sample(task):
        again = task.solve(problem.prompt)
        same = (again.prompt, again.difficulty) == (problem.prompt, problem.difficulty)
        _require(same and task.verify(problem, again.answer), f"`solve` gave {again} for {problem}")


def encoding_round_trips(task: Task) -> None:
    problems = _sample(task)
    for layout in _layouts(task):
        batch = encode(layout, problems)
        for problem, tokens, slots in zip(problems, batch.tokens, batch.maskable, strict=True):
            answer = layout.decode(problem.prompt, tokens[slots].tolist())
            _require(answer == problem.answer, f"{type(layout).__name__} read {answer!r} back from {problem}")


def verifier_rejects_near_misses(task: Task) -> None:
    """A task with several right answers may accept some changes of one unit, but not nearly all."""
    changed_verdicts = []
    for problem in _sample(task):
        _require(task.verify(problem, problem.answer), f"the verifier rejects the reference answer of {problem}")
        for wrong in ("", "<mask>", problem.answer[:-1], problem.answer + problem.answer[-1]):
            _require(not task.verify(problem, wrong), f"the verifier accepts {wrong!r} for {problem}")
        units = task.units(problem)
        for index, unit in enumerate(units):
            for other in sorted(set(units) - {unit})[:2]:
                changed = task.join(problem.prompt, [*units[:index], other, *units[index + 1 :]])
                changed_verdicts.append(task.verify(problem, changed))
    accepted = sum(changed_verdicts)
    _require(accepted <= 0.75 * len(changed_verdicts), "the verifier accepts most answers with one unit changed")


def strata_hold_what_they_claim(task: Task) -> None:
    for stratum in task.strata():
        problems = list(islice(draw(task, 0, None, stratum), 3))
        _require(bool(problems), f"no problem of stratum {stratum.label} was found: override `construct`")
        for problem in problems:
            difficulty = task.solve(problem.prompt).difficulty
            _require(
                difficulty in stratum, f"{problem} is in stratum {stratum.label}, but `solve` rates it {difficulty}"
            )


def order_respects_dependencies(task: Task) -> None:
    for problem in _sample(task):
        ranks, needs = task.order(problem), task.dependencies(problem)
        _require(len(ranks) == len(task.units(problem)), f"`order` does not give one rank a unit for {problem}")
        _require(all(0 <= rank < 2**15 for rank in ranks), f"a rank is outside 0 to 32,767 for {problem}")
        _require(needs is None or len(needs) == len(ranks), f"`dependencies` does not cover each unit of {problem}")
        for unit, needed in enumerate(needs or ()):
            _require(all(ranks[other] < ranks[unit] for other in needed), f"unit {unit} of {problem} ranks too early")


def masked_state_is_blind_to_the_answer(task: Task) -> None:
    """With everything masked, the denoiser gets the same input whatever the answer is."""
    for layout in _layouts(task):
        for problem, other in pairwise(_sample(task)):
            seen = []
            for version in (problem, _with_another_answer(task, problem, other)):
                batch = encode(layout, [version]).select(slice(None))
                seen.append([*batch.inputs(batch.maskable), batch.maskable])
            _require(all(map(torch.equal, *seen)), f"{type(layout).__name__} gives away the answer of {problem}")


def symmetries_keep_the_problem(task: Task) -> None:
    rng = stream(0, "symmetries")
    for problem in _sample(task):
        if (symmetry := task.symmetry(rng)) is None:
            return
        symbols, units = task.prompt_symbols(problem.prompt), task.units(problem)
        moved = task.solve("".join(symmetry.rename.get(symbols[i], symbols[i]) for i in symmetry.prompt))
        answer = task.join(moved.prompt, [symmetry.rename.get(units[i], units[i]) for i in symmetry.answer])
        _require(task.verify(moved, answer), f"a symmetry broke the answer of {problem}")
        _require(
            task.canonical(moved.prompt) == task.canonical(problem.prompt), f"a symmetry changed {problem}'s split"
        )


CHECKS: tuple[Callable[[Task], None], ...] = (
    same_seed_gives_the_same_problems,
    splits_are_disjoint,
    solving_a_prompt_gives_its_problem,
    encoding_round_trips,
    verifier_rejects_near_misses,
    strata_hold_what_they_claim,
    order_respects_dependencies,
    masked_state_is_blind_to_the_answer,
    symmetries_keep_the_problem,
)


def check_task(task: Task) -> None:
    """Runs every check."""
    for check in CHECKS:
        check(task)


def _sample(task: Task, *, seed: int = 0, split: Split | None = None) -> list[Problem]:
    return list(islice(draw(task, seed, split), _COUNT))


def _layouts(task: Task) -> Iterator[Layout]:
    return (build_layout(name, task) for name in ("sequence", *task.layouts))


def _with_another_answer(task: Task, problem: Problem, other: Problem) -> Problem:
    """The prompt with a wrong answer of the right shape, whose units come from another problem's answer."""
    units = task.units(problem)
    clues = task.clues(problem.prompt) or [None] * len(units)
    supply = cycle([unit for unit in reversed(task.units(other)) if unit.isalnum()] or units)
    changed = [
        next(supply) if clue is None and unit.isalnum() else unit for unit, clue in zip(units, clues, strict=True)
    ]
    return Problem(problem.prompt, task.join(problem.prompt, changed), other.difficulty)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)
