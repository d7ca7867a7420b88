"""Each task against something independent: Python's integers, a slow and obvious solver, a worked example."""

import re
from collections import Counter
from itertools import combinations, islice, product

import numpy as np
import pytest
from hypothesis import given, strategies as st
from mdm.tasks.addition import Addition
from mdm.tasks.countdown import Countdown
from mdm.tasks.countdown.solver import search
from mdm.tasks.listops import ListOps
from mdm.tasks.maze import Maze
from mdm.tasks.program import Program
from mdm.tasks.sudoku import Sudoku, solver, techniques

from mdm import InvalidProblem, Problem
from mdm.data.splits import draw


def sample(task, count, stratum=None):
    return list(islice(draw(task, 0, None, stratum), count))


def chains_of(prompt):
    a, b = (operand.zfill(80) for operand in prompt.split("+"))
    nines = "".join("9" if int(x) + int(y) == 9 else " " for x, y in zip(a, b, strict=True))
    return [len(run) for run in nines.split()]


@given(st.integers(0, 10**60), st.integers(0, 10**60))
def test_addition_agrees_with_python(a, b):
    problem = Addition().solve(f" 00{a} + {b}")
    assert (problem.prompt, problem.answer) == (f"{a}+{b}", str(a + b))
    assert problem.difficulty == max(chains_of(problem.prompt), default=0)


def test_addition_has_no_limit_of_length():
    assert Addition().solve("9" * 9000 + "+1").answer == "1" + "0" * 9000


def test_the_papers_sums_have_one_chain_of_exactly_the_edge():
    task = Addition(paper_tests=True)
    for stratum in task.strata():
        assert all(chains_of(p.prompt) == [stratum.low][: stratum.low] for p in sample(task, 20, stratum))


def test_a_digit_depends_on_the_column_below_only_if_that_sums_to_nine():
    task = Addition(digits=3)
    assert task.dependencies(task.solve("958+47")) == [[1], [2], [], []]
    assert task.canonical("958+47") == task.canonical("47+958")


def solutions_of(cells, limit=2):
    """Plain backtracking, with nothing shared with the real solver."""

    def options(cell):
        row, column = divmod(cell, 9)
        box = [cells[9 * (row // 3 * 3 + r) + column // 3 * 3 + c] for r in range(3) for c in range(3)]
        return set("123456789") - {*cells[9 * row : 9 * row + 9], *cells[column::9], *box}

    if "." not in cells:
        return [cells]
    cell = min((i for i in range(81) if cells[i] == "."), key=lambda i: len(options(i)))
    found = []
    for digit in sorted(options(cell)):
        if len(found) < limit:
            found += solutions_of(cells[:cell] + digit + cells[cell + 1 :], limit - len(found))
    return found


def test_generated_sudokus_have_exactly_one_solution_and_no_spare_clue():
    for problem in sample(Sudoku(), 4):
        assert solutions_of(problem.prompt) == [problem.answer]
        for cell in (match.start() for match in re.finditer(r"\d", problem.prompt)):
            with pytest.raises(InvalidProblem, match="more than one"):
                Sudoku().solve(problem.prompt[:cell] + "." + problem.prompt[cell + 1 :])


def test_sudoku_fingerprints_tell_unrelated_puzzles_apart():
    task, rng = Sudoku(), np.random.default_rng(0)
    assert len({task.canonical(task.generate(rng).prompt) for _ in range(300)}) == 300


def test_the_three_sudoku_orders_agree_on_what_singles_can_do():
    levels = Counter()
    for problem in sample(Sudoku(), 150):
        blanks = [cell for cell in range(81) if problem.prompt[cell] == "."]
        by_guess, by_technique = (Sudoku(oracle=name).order(problem) for name in ("solver", "technique"))
        before_any_guess = [cell for cell in blanks if by_guess[cell] < 81]
        assert before_any_guess == sorted(before_any_guess, key=by_guess.__getitem__)
        assert before_any_guess == [cell for cell in blanks if by_technique[cell] == techniques.SINGLES]
        assert before_any_guess == sorted(
            sorted(blanks, key=Sudoku().order(problem).__getitem__)[: len(before_any_guess)]
        )
        assert (before_any_guess == blanks) == (problem.difficulty == 0)
        levels[max(by_technique)] += 1
    assert {techniques.SINGLES, techniques.SUBSETS, techniques.PATTERNS, techniques.FORCING} <= levels.keys()


@pytest.mark.parametrize("name", ["_subsets", "_pointing", "_fish", "_xy_wing", "_forcing"])
def test_each_sudoku_technique_finds_something_and_never_removes_the_true_digit(name):
    successes = 0
    for problem in sample(Sudoku(), 200):
        board = solver.board_from(solver.to_grid(problem.prompt))
        solver.propagate(board, 0)
        successes += getattr(techniques, name)(*((board, 9) if name == "_forcing" else (board[solver.CANDIDATES],)))
        true_digit_is_left = board[solver.CANDIDATES] >> (solver.to_grid(problem.answer) - 1) & 1
        assert (true_digit_is_left | (board[solver.DIGITS] > 0)).all()
    assert successes


def test_a_maze_worked_by_hand():
    task = Maze()
    problem = task.solve("#######\n#S    #\n### ###\n#E    #\n#######")
    assert problem.answer == "#######\n#SXX  #\n###X###\n#EXX  #\n#######"
    assert problem.difficulty == 1  # junctions cut the path into single cells
    ranks = np.reshape(task.order(problem), (5, 7))
    assert (
        ranks[1, 5] == ranks[3, 5] < ranks[1, 4] == ranks[3, 4] < ranks[1, 2] < ranks[1, 3] < ranks[2, 3] < ranks[3, 2]
    )


def test_generated_mazes_are_trees_and_their_paths_are_what_filling_leaves():
    for problem in sample(Maze(), 20):
        cells = {(r, c): x for r, row in enumerate(problem.answer.split("\n")) for c, x in enumerate(row) if x != "#"}
        assert (len(cells), cells[1, 1], cells[19, 19]) == (199, "S", "E")
        left = set(cells)

        def exits(r, c, left=left):
            return len({(r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)} & left)

        assert sum(exits(*cell) for cell in cells) == 2 * 198
        while dead_ends := {cell for cell in left if exits(*cell) <= 1 and cells[cell] not in "SE"}:
            left -= dead_ends
        assert left == {cell for cell in cells if cells[cell] != " "}


def test_three_quarters_of_natural_mazes_have_a_corridor_of_thirty():
    assert np.mean([problem.difficulty >= 30 for problem in sample(Maze(), 1000)]) == pytest.approx(0.75, abs=0.06)


def test_in_a_maze_with_loops_any_shortest_path_is_right():
    assert Maze().solve("#######\n#S   E#\n### ###\n##   ##\n## # ##\n##   ##\n#######").answer.count("X") == 3
    problem = Maze().solve("S  \n   \n  E")
    answers = ("SXX\n  X\n  E", "S  \nXX \n XE", "SX \nX  \n XE", "SXX\n XX\n  E", "SXX\n# X\n  E")
    assert [Maze().verify(problem, answer) for answer in answers] == [True, True, False, False, False]


@pytest.mark.parametrize(("median", "answer"), [("mean", "3 2 5 5"), ("upper", "3 2 8 8")])
def test_listops_worked_by_hand(median, answer):
    task = ListOps(median=median)
    problem = task.solve("[MAX [MIN 3 4 ] [MED [SM 9 9 4 ] 9 8 1 ] 1 ]")
    assert (problem.answer, problem.difficulty) == (answer, 3)
    assert (task.order(problem), task.dependencies(problem)) == ([0, 0, 1, 2], [[], [], [1], [0, 2]])


def test_each_further_listops_depth_is_half_as_likely():
    problems = list(islice(draw(ListOps(), 0, "train"), 3100))
    depths = Counter(problem.difficulty for problem in problems)
    assert [depths[depth] for depth in range(1, 6)] == pytest.approx([1600, 800, 400, 200, 100], rel=0.25)
    assert max(len(problem.answer.split()) for problem in problems) == 20


def ways_one_by_one(numbers):
    if len(numbers) == 1:
        return Counter(numbers)
    ways = Counter()
    for i, j in combinations(range(len(numbers)), 2):
        a, b = sorted((numbers[i], numbers[j]))
        rest = [number for k, number in enumerate(numbers) if k not in (i, j)]
        for result in [a + b, a * b, b - a, *([b // a] if a and b % a == 0 else [])]:
            ways.update(ways_one_by_one([*rest, result]))
    return ways


@given(st.lists(st.integers(0, 13), min_size=2, max_size=5))
def test_countdown_counts_the_same_ways_as_trying_each(numbers):
    expected = ways_one_by_one(numbers)
    assert search(np.array(numbers), 0, 500)[0].tolist() == [expected[target] for target in range(501)]


@pytest.mark.parametrize(
    ("chain", "right"),
    [
        ("2*3=6,6+4=10,10+2=12", True),
        ("4*3=12,2-2=0,0+12=12", True),
        ("2*3=6,6+4=10,10+2=12,12+0=12", False),  # invents a 0
        ("2*3=6,6+3=9,9+3=12", False),  # reuses the 3
        ("2*3=6,6+6=12,4-2=2", False),  # reuses a result
        ("4*3=12", False),  # omits both 2s
        ("2+2=4,4+3=7,7+5=12", False),  # invents a 5
        ("2+2=5,5+3=8,8+4=12", False),  # a false equation
        ("3/2=1,1+2=3,3*4=12", False),  # an inexact division
        ("2-2=0,4/0=4,4*3=12", False),
        ("2-4=-2,3*2=6,6*2=12", False),
        ("2+2=4,4+4=8,8+3=11", False),  # misses the target
    ],
)
def test_the_countdown_verifier(chain, right):
    assert Countdown().verify(Countdown().solve("2,2,3,4,12"), chain) == right


def test_a_sudoku_with_several_solutions_accepts_each_and_nothing_else():
    task, puzzle = Sudoku(size=4, several_solutions=True), "12343412........"
    lower_halves = map("".join, product("1234", repeat=8))
    problem = task.solve(puzzle)
    accepted = [half for half in lower_halves if task.verify(problem, puzzle[:8] + half)]
    assert accepted == ["21434321", "23414123", "41232341", "43212143"]


def test_a_programs_values_are_those_that_python_gives():
    task = Program(modulus=5)
    for problem in islice(draw(task, 0, "test", task.strata()[2]), 50):
        lines, values = problem.prompt.split(), {}
        for _, line in sorted(zip(task.order(problem), lines, strict=True)):
            exec(line, {}, values)  # a line that came too early would raise
        assert problem.answer == "".join(str(values[line[0]] % 5) for line in lines)
        assert 8 <= problem.difficulty < 12


def test_a_program_is_read_however_it_is_spaced_and_named():
    task = Program()
    assert task.solve("a = c + 1; b=2,c=b+d\nd=1") == Problem("a=c+1 b=2 c=b+d d=1", "1201", 2)
    assert task.canonical("x=1 y=x+2") == task.canonical("p=1 q=2+p") != task.canonical("x=1 y=x+1")
    for text, cause in {
        "a=b b=a": "circle",
        "a=b": "never set",
        "a=1 a=2": "twice",
        "a=7": "modulus",
        "": "not a line",
    }.items():
        with pytest.raises(InvalidProblem, match=cause):
            task.solve(text)


def test_countdown_leaves_out_the_targets_that_are_held_back():
    task = Countdown(max_number=9, max_target=14, without_targets=(3, 11, 14, 99))
    rng = np.random.default_rng(0)
    assert {task.generate(rng).prompt.rpartition(",")[2] for _ in range(200)} == {"10", "12", "13"}
