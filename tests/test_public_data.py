"""The solvers and readers against files that other people made."""

import csv
import gzip
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from mdm.tasks.countdown.task import checksum
from tiny import ROOT, json_lines, layout_of

from mdm.config.resolve import resolve
from mdm.data.splits import generate
from mdm.problem.keys import keys_of
from mdm.tables.reader import read_problems


@pytest.fixture
def inspect(cli, public):
    def run(task, name, *flags):
        status, out, err = cli("inspect", task, public / task / name, *flags)
        assert status == 0, err
        return json_lines(out), err, (public / task / name).read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("name", "separator", "header"),
    [
        *((f"exchange_{level}_puzzle_and_solution.txt", " ", 0) for level in ("easy", "medium", "hard")),
        ("kaggle_puzzle_solution.csv", ",", 1),
        ("radcliffe_rated.csv", ",", 1),
    ],
)
def test_every_sudoku_solution(inspect, name, separator, header):
    problems, _, lines = inspect("sudoku", name)
    assert [problem["answer"] for problem in problems] == [line.split(separator)[1] for line in lines[header:]]


@pytest.mark.parametrize(("name", "start"), [("sadman_example.sdk", "6.......7....9"), ("top12.ss", "..97.5..27.5")])
def test_a_saved_game_is_one_puzzle(inspect, name, start):
    (problem,), _, _ = inspect("sudoku", name)
    assert problem["problem"].startswith(start)


def test_tdokus_unsolvable_and_ambiguous_puzzles_are_refused(inspect):
    problems, err, _ = inspect("sudoku", "tdoku_test_puzzles", "--skip-invalid")
    assert len(problems) == 18
    assert err.count("more than one solution") == 15
    assert err.count("no solution") + err.count("holds two") == 10


def test_all_listops_values(inspect):
    problems, _, lines = inspect("listops", "test_d20s.tsv")
    assert [problem["answer"][-1] for problem in problems] == [line[0] for line in lines]
    assert len(problems) == 1000


@pytest.mark.parametrize("name", ["cd3_test.jsonl", "cd4_test.jsonl"])
def test_all_countdown_chains_are_accepted(inspect, name):
    problems, _, lines = inspect("countdown", name)
    assert [problem["answer"] for problem in problems] == [json.loads(line)["output"] for line in lines]


def test_countdown_multiplicities(inspect):
    problems, _, _ = inspect("countdown", "cd4_test.jsonl")
    assert [problem["difficulty"] for problem in problems[:5]] == [18, 4, 4, 18, 18]
    assert Counter(problem["stratum"] for problem in problems) == {"1-3": 479, "4-10": 156, "11+": 365}


def test_countdown_with_a_target_column(inspect):
    problems, _, lines = inspect("countdown", "tinyzero_test.jsonl")
    rows = map(json.loads, lines)
    assert [p["problem"] for p in problems] == [",".join(map(str, [*row["nums"], row["target"]])) for row in rows]


def test_the_game_of_24_is_read_and_its_fractions_are_named(inspect):
    problems, err, lines = inspect("countdown", "24.csv", "--skip-invalid")
    assert problems[0]["problem"] == "1,1,4,6,24"
    assert "24 cannot be reached from 3, 3, 8, 8 in whole numbers" in err
    assert len(problems) + err.count("cannot be reached") == len(lines) - 1


def test_maze_hard_reads_as_published(cli, public):
    status, out, err = cli("inspect", "maze", public / "maze/hard_test.csv.gz")
    rows = list(csv.DictReader(gzip.decompress((public / "maze/hard_test.csv.gz").read_bytes()).decode().splitlines()))
    assert (status, err, len(rows)) == (0, "", 200)
    published = [row["answer"].replace("G", "E").replace("o", "X") for row in rows]
    assert [line["answer"].replace("\n", "") for line in json_lines(out)] == published


@pytest.mark.parametrize(
    ("preset", "files"),
    [
        ("cd3", ["countdown/cd3_test.jsonl"]),
        ("cd4", ["countdown/cd3_test.jsonl", "countdown/cd4_test.jsonl"]),
        ("maze", ["maze/hard_test.csv.gz"]),
        ("sudoku", ["sudoku/extreme_test.csv", "sudoku/exchange_hard_puzzle_and_solution.txt"]),
    ],
)
def test_a_strong_preset_can_be_asked_every_public_test_problem_and_trains_on_none(public, preset, files):
    settings = resolve([f"strong/{preset}"], {})
    layout = layout_of(settings)
    task, count = layout.task, 20_000 if preset.startswith("cd") else 200
    read = [read_problems(task, public / file, layout=layout) for file in files]

    def met(task):
        trained = keys_of(task, generate(task, "train", 0, count, None))
        return sum(np.isin(file.keys, trained).sum() for file in read)

    assert met(task) == 0
    if preset.startswith("cd"):  # few problems have so few numbers, so chance alone would not keep them out
        assert met(replace(task, avoid_public_tests=False, without_targets=())) > 0
        assert {int(p.prompt.rpartition(",")[2]) for p in read[-1].problems} == set(task.without_targets)
        listed = (ROOT / "tasks/countdown/public_tests.txt").read_text().split()
        assert {checksum(task.canonical(problem.prompt)) for file in read for problem in file.problems} <= set(listed)
