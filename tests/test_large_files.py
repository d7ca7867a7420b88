"""A large file is read in parts on every core, and then kept. It must give what a small one does."""

import gzip
import os
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from mdm.tasks.addition import Addition
from mdm.tasks.sudoku import Sudoku
from mdm.tasks.sudoku.search import search
from mdm.tasks.sudoku.solver import CANDIDATES, board_from, place, propagate, tightest, to_grid
from tiny import TINY, assert_same_weights, layout_of

import mdm
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.data.splits import draw
from mdm.problem.batch import encode
from mdm.tables.reader import read_problems

DATA = {"train_file": "sums.csv", "by_rating": True, "skip_invalid": True, "keep": [1, 0.5, 1, 1]}


@pytest.fixture
def sums():
    rows = [f"{7 * row},{row},{row % 5}" for row in range(300)]
    rows[100], rows[250] = "12,zwölf,1", "# a comment"
    Path("sums.csv").write_text("\r\n".join(["a,b,rating", *rows]), encoding="utf-8-sig", newline="")
    return Path("sums.csv")


def as_large(monkeypatch):
    monkeypatch.setenv("MDM_CACHE", str(Path("cache").absolute()))
    for name, value in (
        ("data.sets._LARGE_FILE", 1),
        ("tables.reader._PART", 16),
        ("problem.batch._PART", 16),
        ("system.text._BLOCK", 100),
    ):
        monkeypatch.setattr(f"mdm.{name}", value)


def contents():
    settings = resolve([TINY], {"data": DATA})
    sets = ProblemSets.of(settings, layout_of(settings))
    return sets.training, sets.training_keys.tolist(), sets.validation, sets.test, sets.skipped_in_training


def test_it_gives_the_same_sets_messages_and_run_and_is_solved_only_once(sums, monkeypatch, capsys):
    expected, messages = contents(), capsys.readouterr().err
    plain = mdm.train(TINY, overrides={"data": DATA}, skip_evaluation=True)
    as_large(monkeypatch)
    capsys.readouterr()
    assert (contents(), capsys.readouterr().err) == (expected, messages)
    assert "line 102" in messages
    mdm.train(TINY, overrides={"data": DATA}, skip_evaluation=True)

    monkeypatch.setattr("mdm.tables.reader.read_rows", None)
    monkeypatch.setattr("mdm.data.training_set.encode", None)
    assert contents() == expected
    assert_same_weights(plain.path, mdm.train(TINY, overrides={"data": DATA}, skip_evaluation=True).path)


def test_a_changed_file_and_a_damaged_cache_are_read_again(sums, monkeypatch, capsys):
    as_large(monkeypatch)
    before, saved = contents(), sums.stat()
    (kept,) = Path("cache").glob("*.arrow")
    kept.write_bytes(kept.read_bytes()[:-50])
    assert contents() == before
    assert "damaged or cut off" in capsys.readouterr().err
    sums.write_bytes(sums.read_bytes().replace(b"\n7", b"\n8"))
    os.utime(sums, ns=(saved.st_atime_ns, saved.st_mtime_ns))
    assert contents()[0] != before[0]


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_the_first_bad_row_is_named_whichever_part_it_is_in(sums, monkeypatch, save):
    as_large(monkeypatch)
    sums.write_bytes(save(sums.read_text(encoding="utf-8-sig") + "\n1,x,1"))
    with pytest.raises(mdm.InvalidProblem, match="line 102: 'zwölf'"):
        read_problems(Addition(), sums)


def test_encoding_in_parts_gives_the_same_tensors(monkeypatch):
    layout = layout_of(resolve(["listops"], {}))
    problems = [layout.task.solve("[MAX 1 2 ]")] * 20 + list(islice(draw(layout.task, 0, None), 130))
    whole = encode(layout, problems)
    as_large(monkeypatch)
    torch.testing.assert_close(encode(layout, problems).tensors(), whole.tensors())


def plain_search(board):
    """Yields, for each solution, the guesses until then; with the solver that works round by round."""
    guesses = 0

    def below(board):
        nonlocal guesses
        if propagate(board, 0):
            if (cell := tightest(board)) < 0:
                yield guesses
            for bit in (1 << digit for digit in range(9) if cell >= 0 and board[CANDIDATES, cell] >> digit & 1):
                guesses, trial = guesses + 1, board.copy()
                place(trial, cell, bit, 0, 0)
                yield from below(trial)

    return below(board)


def test_the_search_on_bits_guesses_as_a_plain_one_does():
    task, rng, counts = Sudoku(), np.random.default_rng(0), set()
    for problem in islice(draw(task, 0, None), 60):
        grid = to_grid(problem.prompt)
        fewer, wrong, blank = grid.copy(), grid.copy(), rng.choice(np.flatnonzero(grid == 0))
        fewer[rng.choice(np.flatnonzero(grid), 3)] = 0
        wrong[blank] = int(board_from(grid)[CANDIDATES, blank]).bit_length()
        for board in map(board_from, (grid, fewer, wrong)):
            expected = list(islice(plain_search(board.copy()), 2))
            assert search(board, 2)[:2] == (len(expected), expected[0] if expected else 0)
            counts.add(len(expected))
    assert counts == {0, 1, 2}
