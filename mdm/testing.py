"""The contract that every task keeps, as checks to run on your own.

    mdm.testing.check_task(MyTask())

Or one test a check, with pytest:

    @pytest.mark.parametrize("check", mdm.testing.CHECKS)
    def test_contract(check):
        check(MyTask())

A check raises AssertionError with the problem that broke it. Those about tensors cover every layout.
A check of an ability that the task lacks is passed over. If it cannot generate, hand the checks some `problems`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, pairwise
from typing import get_args

import torch

from mdm import Layout, Problem, Task
from mdm.config.registry import build_layout
from mdm.data.splits import Split, draw, stream
from mdm.problem.batch import encode
from mdm.system import MissingAbility

__all__ = ["CHECKS", "check_task"]

_COUNT = 20

Given = Sequence[Problem] | None  # the problems to check on, instead of generated ones


def same_seed_gives_the_same_problems(task: Task, problems: Given = None) -> None:
    if problems is None or task.can("generate"):
        first, again, other = (_sample(task, None, seed=seed) for seed in (1, 1, 2))
        _require(first == again, "one seed gave different problems: draw with `rng` alone")
        _require(first != other, "two seeds gave the same problems")


def splits_are_disjoint(task: Task, problems: Given = None) -> None:
    """A hash of `canonical` decides the split. So it must tell problems apart, and never change its mind."""
    sample = _sample(task, problems)
    forms = [task.canonical(problem.prompt) for problem in sample]
    for problem, form in reversed(list(zip(sample, forms, strict=True))):
        _require(
            task.canonical(problem.prompt) == form, f"`canonical` varies for {problem}, so two splits may share it"
        )
    if problems is not None:
        return
    for split in get_args(Split):
        found = next(draw(task, 0, split), None)
        _require(found is not None, f"no {split} problem could be drawn: `canonical` must tell problems apart")


def canonical_agrees_with_solve(task: Task, problems: Given = None) -> None:
    """Prompts of one canonical form are one problem, so they are equally hard; and `solve` tidies none into another."""
    if not task.can("solve"):
        return
    first_of: dict[str, Problem] = {}
    # Drawing distinct problems would hide just those that `canonical` takes for one.
    for problem in problems or islice(draw(task, 0, None, disjoint=False), 5 * _COUNT):
        form, solved = task.canonical(problem.prompt), task.solve(problem.prompt)
        _require(task.canonical(solved.prompt) == form, f"`solve` changes the canonical form of {problem}")
        other = first_of.setdefault(form, solved)
        _require(other.difficulty == solved.difficulty, f"`canonical` takes {problem} and {other} for one problem")


def solving_a_prompt_gives_its_problem(task: Task, problems: Given = None) -> None:
    if not task.can("solve"):
        return
    for problem in _sample(task, problems):
        again = task.solve(problem.prompt)
        same = (again.prompt, again.difficulty) == (problem.prompt, problem.difficulty)
        _require(same and task.verify(problem, again.answer), f"`solve` gave {again} for {problem}")


def encoding_round_trips(task: Task, problems: Given = None) -> None:
    problems = _sample(task, problems)
    for layout in _layouts(task):
        batch = encode(layout, problems)
        for problem, tokens, slots in zip(problems, batch.tokens, batch.maskable, strict=True):
            answer = layout.decode(problem.prompt, tokens[slots].tolist())
            _require(answer == problem.answer, f"{type(layout).__name__} read {answer!r} back from {problem}")


def verifier_rejects_near_misses(task: Task, problems: Given = None) -> None:
    """A task with several right answers may accept some changes of one unit, but not nearly all."""
    sample, changed_verdicts = _sample(task, problems), []
    # From all answers and the task's symbols: an answer of one unit has no other unit of its own to try.
    known = sorted({unit for problem in sample for unit in task.units(problem)}) + list(task.symbols)
    for problem in sample:
        _require(task.verify(problem, problem.answer), f"the verifier rejects the reference answer of {problem}")
        for wrong in ("", "<mask>", problem.answer[:-1], problem.answer + problem.answer[-1:]):
            accepts = wrong != problem.answer and task.verify(problem, wrong)
            _require(not accepts, f"the verifier accepts {wrong!r} for {problem}")
        units = task.units(problem)
        for index, unit in enumerate(units):
            others = [other for other in dict.fromkeys([*sorted(units), *known]) if other != unit]
            for other in others[: max(min(len(set(units)) - 1, 2), 1)]:
                changed = task.join(problem.prompt, [*units[:index], other, *units[index + 1 :]])
                changed_verdicts.append(task.verify(problem, changed))
    accepted = sum(changed_verdicts)
    _require(accepted <= 0.75 * len(changed_verdicts), "the verifier accepts most answers with one unit changed")


def strata_hold_what_they_claim(task: Task, problems: Given = None) -> None:
    if not task.can("generate"):
        return
    for stratum in task.strata():
        drawn = list(islice(draw(task, 0, None, stratum), 3))
        _require(bool(drawn), f"no problem of stratum {stratum.label} was found: override `construct`")
        if not task.can("solve"):
            continue
        for problem in drawn:
            difficulty = task.solve(problem.prompt).difficulty
            _require(
                difficulty in stratum, f"{problem} is in stratum {stratum.label}, but `solve` rates it {difficulty}"
            )


def order_respects_dependencies(task: Task, problems: Given = None) -> None:
    if not task.can("order"):
        return
    for problem in _sample(task, problems):
        ranks, needs = task.order(problem), task.dependencies(problem)
        _require(len(ranks) == len(task.units(problem)), f"`order` does not give one rank a unit for {problem}")
        _require(all(0 <= rank < 2**15 for rank in ranks), f"a rank is outside 0 to 32,767 for {problem}")
        _require(needs is None or len(needs) == len(ranks), f"`dependencies` does not cover each unit of {problem}")
        for unit, needed in enumerate(needs or ()):
            _require(all(ranks[other] < ranks[unit] for other in needed), f"unit {unit} of {problem} ranks too early")


def masked_state_is_blind_to_the_answer(task: Task, problems: Given = None) -> None:
    """With everything masked, the denoiser gets the same input whatever the answer is."""
    for layout in _layouts(task):
        for problem, other in pairwise(_sample(task, problems)):
            seen = []
            for version in (problem, _with_another_answer(task, problem, other)):
                batch = encode(layout, [version]).select(slice(None))
                seen.append([*batch.inputs(batch.maskable), batch.maskable])
            _require(all(map(torch.equal, *seen)), f"{type(layout).__name__} gives away the answer of {problem}")


def symmetries_keep_the_problem(task: Task, problems: Given = None) -> None:
    rng = stream(0, "symmetries")
    for problem in _sample(task, problems):
        if (symmetry := task.symmetry(rng)) is None:
            return
        symbols, units = task.prompt_symbols(problem.prompt), task.units(problem)
        prompt = "".join(symmetry.rename.get(symbols[i], symbols[i]) for i in symmetry.prompt)
        answer = task.join(prompt, [symmetry.rename.get(units[i], units[i]) for i in symmetry.answer])
        moved = task.solve(prompt) if task.can("solve") else Problem(prompt, answer, problem.difficulty)
        _require(task.verify(moved, answer), f"a symmetry broke the answer of {problem}")
        _require(
            task.canonical(moved.prompt) == task.canonical(problem.prompt), f"a symmetry changed {problem}'s split"
        )


CHECKS: tuple[Callable[..., None], ...] = (
    same_seed_gives_the_same_problems,
    splits_are_disjoint,
    canonical_agrees_with_solve,
    solving_a_prompt_gives_its_problem,
    encoding_round_trips,
    verifier_rejects_near_misses,
    strata_hold_what_they_claim,
    order_respects_dependencies,
    masked_state_is_blind_to_the_answer,
    symmetries_keep_the_problem,
)


def check_task(task: Task, problems: Given = None) -> None:
    """Runs every check."""
    for check in CHECKS:
        check(task, problems)


def _sample(task: Task, given: Given, *, seed: int = 0) -> list[Problem]:
    if given is None and not task.can("generate"):
        raise MissingAbility(f"{type(task).__name__} cannot generate problems to check. Pass some as `problems`.")
    return list(islice(draw(task, seed, None), _COUNT) if given is None else given)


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
    return replace(problem, answer=task.join(problem.prompt, changed), difficulty=other.difficulty)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)
