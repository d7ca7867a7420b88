"""A file as people really save it reads the same as a clean one, and a faulty one is named by line and cause."""

import csv
import gzip
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings, strategies as st
from mdm.tasks.maze import Maze
from pyarrow import parquet
from tiny import SMALL_TASKS

import mdm
from mdm.config import registry
from mdm.tables.reader import read_problems

SOLUTION = "123456789456789123789123456214365897365897214897214365531642978642978531978531642"
PUZZLE = "".join("." if cell % 7 == 0 else digit for cell, digit in enumerate(SOLUTION))
ZEROS = PUZZLE.replace(".", "0")
ROWS = [PUZZLE[start : start + 9] for start in range(0, 81, 9)]
GRID = "\n".join(ROWS)
FRAMED = "\n------+-------+------\n".join(
    "\n".join(" | ".join(" ".join(row[i : i + 3]) for i in (0, 3, 6)) for row in ROWS[band : band + 3])
    for band in (0, 3, 6)
)
MAZE, PATH = "#####\n#E  #\n### #\n#S  #\n#####", "#####\n#EXX#\n###X#\n#SXX#\n#####"
LONG = "12345678901234567890123456789012"


FORMS = {
    ("sudoku", ".3414.233.14143.", "2341412332141432"): [
        "0341402330141430",
        "Puzzle,Solution\n0341402330141430,2341412332141432",
        "7 .3414.233.14143. 2341412332141432",
        ".3|41\n4.|23\n\n3.|14\n14|3.",
        "[[[null, 3, 4, 1], [4, 0, 2, 3], [3, 0, 1, 4], [1, 4, 3, 0]]]",
    ],
    ("maze", "S### \n ### \n     \nE### ", "S### \nX### \nX    \nE### "): [
        "S### \n ### \n     \nE### ",
        json.dumps({"maze": ["S### ", " ### ", "     ", "E### "]}),
        'id, maze\n1, "S### \n ### \n     \nE### "',
    ],
    ("sudoku", PUZZLE, SOLUTION): [
        PUZZLE,
        f"# my puzzles\n\n{ZEROS} {SOLUTION}",
        PUZZLE.replace(".", "_") + "  # a nice one",
        f"00015097c6c3 {ZEROS}  7.2",
        f"17,{ZEROS},{SOLUTION},3",
        f"{PUZZLE}:1:{SOLUTION}",
        " ".join(ZEROS),
        json.dumps([list(row) for row in ROWS]),
        f"Grid 01\n{GRID.replace('.', '0')}",
        FRAMED,
        GRID.replace("\n", "\n\n"),
        "\n".join(",".join(row) for row in ROWS),
        f"[Puzzle]\n{GRID}\n[State]\n{GRID}",
        f"quizzes,solutions\n{ZEROS},{SOLUTION}",
        f'source,question,answer,rating\n"a, b",{PUZZLE},{SOLUTION},2',
        f'Sudoku; my set\n\n Puzzle ; SOLUTION \n;\n="{ZEROS}";\n;',
        f"puzzle\n{ZEROS}",
        f"[Hard]\n{PUZZLE}\n{SOLUTION}",
        f"{FRAMED}\n\nSolution:\n" + "\n".join(SOLUTION[start : start + 9] for start in range(0, 81, 9)),
        f"#,puzzle\n# a comment, not a row\n#1,{PUZZLE}",
        json.dumps({"Puzzle": [[int(cell) for cell in row.replace(".", "0")] for row in ROWS]}),
    ],
    ("addition", f"{LONG}+47", str(int(LONG) + 47)): [
        f"{LONG}+47",
        f" {LONG} + 047 = {int(LONG) + 47} ",
        f"a,b\n{LONG},47",
        f"Sums\nB\tid\tA\n47\t1\t{LONG}",
        f"{LONG};47",
        f'a\uff0cb\uff0cnote\n{LONG}\uff0c47\uff0c"x, y"',
        f'a,note,b\n{LONG},"he said \uff02so\uff02",47',
        f"a,note,b\n{LONG},one\uff0ctwo,47",
        f'{{"note": "\uff02so\uff02 \uff3c", "a": {LONG}, "b": "\uff14\uff17"}}',
        f"id,a,b\n# 1,{LONG},47",
        f'[{{"a": {LONG}, "b": 47, "problem": null}}]',
        f'["{LONG}+47"]',
        f"What is the sum of {LONG} and 47?",
        f"${LONG}+47={int(LONG) + 47}$",
        f"<s>{LONG} + 47 =</s>",
        json.dumps({"context": f"\n\nQ: Compute {LONG} plus 47.\n\nA:", "completion": f" {int(LONG) + 47}"}),
        f"a,b\n{LONG},47.0",
        f"{LONG}\uff0b\uff14\uff17",
        f'{{"a": {LONG}, "b": "47"}}',
    ],
    ("listops", "[MAX 2 [MIN 3 4 ] 1 ]", "3 3"): [
        "[max 2 [MIN 3 4] 1]",
        "3\t( ( ( ( [MAX 2 ) ( ( ( [MIN 3 ) 4 ) ] ) ) 1 ) ] )",
        "Source\tTarget\n( ( ( ( [MAX 2 ) ( ( ( [MIN 3 ) 4 ) ] ) ) 1 ) ] )\t3",
    ],
    ("countdown", "15,44,79,50", "44-15=29,79-29=50"): [
        "15 44 79 50",
        "15 44 79 -> 50",
        '#,input,target\n1,"15,44,79",50',
        "15,44,79,50\t44 - 15 = 29, 79 - 29 = 50",
        '{"input": "15,44,79,50", "output": "44-15=29,79-29=50"}',
        '{"input": "15,44,79", "output": "50"}',
        '{"target": 50, "nums": [15, 44, 79]}',
        'nums,target\n"[15, 44, 79]",50',
    ],
    ("maze", MAZE, PATH): [
        MAZE,
        PATH.lower(),
        MAZE.replace("S", "A").replace("E", "B"),
        "question,answer\n" + f"{MAZE},{PATH}".replace("\n", "").replace("E", "G").replace("X", "o"),
        MAZE.replace("\n", ""),
        json.dumps({"maze": [list(row) for row in MAZE.split("\n")]}),
        f"Maze 1\n{MAZE.replace(' ', '.')}",
        f"Maze one, easy\n{MAZE}",
        json.dumps([MAZE.split("\n")]),
        "# one maze\n" + "\n".join(f"  {row} " for row in MAZE.split("\n")),
        f'maze,answer\n"{MAZE}","{PATH}"',
        json.dumps({"maze": MAZE.split("\n")}),
    ],
}
SAVINGS = [
    lambda text: text.encode(),
    lambda text: (text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r").encode("utf-16"),
    lambda text: text.encode("utf-16-be"),
    lambda text: gzip.compress(text.encode("utf-16")),
]


@pytest.mark.parametrize(("expected", "text"), [(key, text) for key, texts in FORMS.items() for text in texts])
def test_every_form_reads_alike_however_it_is_saved_and_when_repeated(inspect, expected, text):
    task, *problem = expected
    if task == "countdown" and "=" not in text:  # the solver's own chain, which may be another
        problem[1] = inspect(task, problem[0])[1][0][1]
    for save in SAVINGS:
        status, problems, err = inspect(task, save(text))
        assert (status, problems, "Warning" in err) == (0, [tuple(problem)], False), err
    if not text.startswith(("Su", "puzzle\n")):  # titles and one-column headers belong at the top
        assert inspect(task, f"{text}\n\n{text}")[:2] == (0, [tuple(problem)] * 2)


@pytest.mark.parametrize(
    ("task", "text", "line", "cause"),
    [
        ("sudoku", f"{PUZZLE}\n{PUZZLE[:80]}", 2, "80 cells"),
        ("sudoku", f"\n{PUZZLE[:-1]}x", 2, "'x'"),
        ("sudoku", "." * 18 + "7.7" + "." * 60, 1, "row 3 holds two 7s"),
        ("sudoku", f"puzzle,solution\n{PUZZLE},1.23457E+80", 2, "scientific notation"),
        ("sudoku", "." * 81, 1, "more than one solution"),
        ("sudoku", "12345678." + "." * 8 + "9" + "." * 63, 1, "no solution"),
        ("sudoku", f"puzzle,solution\n{PUZZLE},{SOLUTION[::-1]}", 2, "is wrong"),
        ("sudoku", f"{PUZZLE} {SOLUTION[:-1]}", 1, "is wrong"),
        ("sudoku", f"{PUZZLE} {SOLUTION[:40]}", 1, "is wrong"),
        ("sudoku", "\n".join(ROWS[:8]) + f"\n\n{GRID}", 1, "8 rows"),
        ("sudoku", GRID.replace(ROWS[4], ROWS[4][1:]), 1, "row 5 of the grid has 8 cells"),
        ("sudoku", f"board,filled\n{PUZZLE},{SOLUTION}", 1, "looks like a header"),
        ("addition", "a,b\n1,2\n1.2E+31,5", 3, "scientific notation"),
        ("addition", "1.2E+31+5", 1, "scientific notation"),
        ("addition", "a;b\n1,2E+31;5", 2, "scientific notation"),
        ("sudoku", f"{PUZZLE} {SOLUTION}\n{SOLUTION}", 2, "no blanks"),
        ("addition", "a,b\n1,2\n#N/A,5", 3, "'#N/A'"),
        ("addition", "a,b,a+b\n1,2,4", 2, "is wrong"),
        ("countdown", "24: 2 3 4 6", 1, "'24:'"),
        ("countdown", '{"input": "2,3,6", "target": 6}', 1, "a number or the target"),
        ("addition", "1+1=3", 1, "is wrong"),
        ("addition", "1,000+2,000", 1, "no separators"),
        ("addition", "a,b\n1,000,2", 2, "3 cells"),
        ("addition", f"a,b\n1,{LONG}.0", 2, "not a whole number"),
        ("addition", "a;b\n1;2.000", 2, "not a whole number"),
        ("addition", "a,b\n1,", 2, "not a whole number"),
        ("addition", "-1+2", 1, "not a whole number"),
        ("addition", '{"a": 1, "b": 2}\n{"a": 1, "b"', 2, "not one JSON object"),
        ("addition", '{"a": 1\n{"a": 1, "b": 2}', 1, "not one JSON object"),
        ("addition", 'a,b,note\n1,2,"open\n3,4,x', 2, "quotation mark"),
        (
            "countdown",
            '{"target": null, "nums": [2, 3]}',
            1,
            "the target is missing. Fix it, or pass --skip-invalid.\n",
        ),
        ("countdown", "n1,n2,n3,target\n1,2,3,6", 1, "Put all the numbers into one column"),
        ("countdown", '{"input": "2,3,7", "output": 99}', 1, "99 cannot be reached from 2, 3, 7"),
        ("addition", "x,y,sum\n1,2,3", 1, "Call the operands' columns a and b"),
        ("addition", "id,a,b\n# 1,2,x", 2, "'x' is not a whole number"),
        ("addition", "What is twice 2 plus 3?", 1, "is not"),
        ("addition", '{"question": "What is -2 plus 3?"}', 1, "not a sum"),
        ("addition", '{"question": "What is 2 plus 3 minus 1?"}', 1, "not a sum"),
        ("addition", '{"question": "What is .2 plus 3?"}', 1, "not a sum"),
        ("addition", '[\n{"a": 1, "b": 2},\n\n{"a": 1, "b": "x"}]', 4, "'x'"),
        ("sudoku", "1234............", 1, "--task.several_solutions"),
        ("sudoku", "puzzle\n1235341221434.21", 2, "holds a 5"),
        ("maze", "maze,id\n#S  ### G   ## ,1", 2, "must be square"),
        ("maze", " S  \n ## \n E  ", 1, "indentation or open cells"),
        ("maze", '{"maze": ["S  ", "   ", "  E"], "answer": ["SXX", " XX", "  E"]}', 1, "shortest route"),
        ("addition", '{"x": 1}', 1, "none of the fields"),
        pytest.param("addition", "1+1\n" + "1" * 1_000_001, 2, "limit of 1,000,000", id="long line"),
        ("listops", "[MAX 1 2", 1, "never closed"),
        ("listops", "[MAX 1 2 ] ]", 1, "outside"),
        ("listops", "[FIRST 1 2 ]", 1, "'[FIRST'"),
        ("listops", "[MAX 12 ]", 1, "'12'"),
        ("listops", "1\t[MAX 1 2 ]", 1, "the value is 2"),
        pytest.param("listops", "[SM " * 5000 + "1 " + "] " * 5000, 1, "limit of 200", id="deep"),
        ("countdown", "1,1,1,1,99", 1, "cannot be reached"),
        ("countdown", "1,2,3,4,5,6,7,8,9,10", 1, "2 to 7 numbers"),
        ("countdown", "1.5,2,3", 1, "'1.5'"),
        ("countdown", "nums,target\n1 2 3,", 2, "target is missing"),
        ("countdown", '{"input": "2,3,4,6", "output": "2*3=6"}', 1, "unused"),
        ("maze", f"{MAZE}\n\n#####\n#S#E#\n#####", 7, "no route"),
        ("maze", MAZE.replace("E", " "), 1, "0 cells marked E"),
        ("maze", PATH.replace("EX", "E "), 1, "drawn path"),
        ("maze", MAZE.replace("### #", "###"), 1, "row 3 has 3 characters"),
        pytest.param("maze", "#" * 2000, 1, "limit of 1001", id="wide"),
    ],
)
def test_a_fault_is_named_by_file_line_and_cause(inspect, task, text, line, cause):
    status, problems, err = inspect(task, text)
    assert (status, problems) == (2, [])
    assert f"file, line {line}:" in err
    assert cause in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no problems"),
        (b"a,b\n", "holds no problems"),
        (gzip.compress(b"1+1\n" * 1000, mtime=0)[:-12], "cut-off gzip"),
        (b"PK\x03\x04rest", "workbook"),
        (bytes(range(256)), "not a text file"),
        (b'[\n{"a": 1, "b": 2},\n{"a": 1', "line 3: the JSON array is damaged or cut off"),
        (b"PAR1 and no more", "cut-off Parquet"),
        (b"[ ]", "holds no problems"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_says_why(inspect, content, cause):
    status, _, err = inspect("addition", content)
    assert status == 2
    assert cause in err


def test_a_title_that_looks_like_a_damaged_problem_is_refused(inspect):
    status, _, err = inspect("addition", 'problem": "5+5"}\n{"problem": "1+1"}')
    assert status == 2
    assert "file, line 1:" in err


def test_skipping_names_and_counts_each_invalid_problem(inspect):
    status, problems, err = inspect("addition", "1+1\n[bold]two\n2+2=5\n3+3", "--skip-invalid")
    assert (status, problems) == (0, [("1+1", "2"), ("3+3", "6")])
    assert all(part in err for part in ("line 2: '[bold]two'", "line 3", "Skipped 2 of the 4"))


@pytest.mark.parametrize("task", SMALL_TASKS)
def test_what_generate_writes_reads_back_unchanged(cli, task):
    status, generated, _ = cli("generate", task, "--count", 12, "--seed", 3)
    Path("problems.jsonl").write_text(generated)
    assert (status, len(set(generated.splitlines()))) == (0, 12)
    assert cli("inspect", task, "problems.jsonl") == (0, generated, "")


@pytest.mark.parametrize(
    ("text", "sums", "said"),
    [
        ("item,a,b,sum\nx,120,35,155\ny,7,18,25\nTotal,127,53,180", 2, "left out 1 line as a total (4)"),
        (
            "item;a;b\nx;1;2\nSubtotal;1;2\ny;3;4\nSubtotal;3;4\nGrand total:;4;6\n# end",
            2,
            "3 lines as a total (3, 5, 6)",
        ),
        ("a,b\n1,2\nTotal,2\n3,4", 2, "1 line as a total (3)"),
        ("kind,a,b\nsum,1,1\nsum,2,2\nsum,3,3", 3, None),
        ("a,b\n1,1\n2,2\n3,3", 3, None),
        ("My sums\na,b\n# 3,4\n1,2\na,b\n5,6", 2, "2 lines as a title or comment (1, 3)"),
        ("# mine\n1+2\n# 3+4", 1, "2 lines as a title or comment (1, 3)"),
    ],
)
def test_what_is_left_out_of_a_file_is_counted_and_said(inspect, text, sums, said):
    status, problems, err = inspect("addition", text)
    assert (status, len(problems)) == (0, sums)
    assert said in err if said else err == ""


def test_what_windows_saves_is_read_in_the_encoding_that_is_named(inspect):
    text = "Résumé\ninput;output\n2 3 6;3\xa0× 2 = 6"
    saved = text.encode("cp1252")
    assert inspect("countdown", saved, "--data.encoding", "windows-1252")[:2] == (0, [("2,3,6", "3*2=6")])
    status, _, err = inspect("countdown", saved)
    assert status == 2
    assert "line 3" in err
    assert "--data.encoding" in err


def test_a_countdown_answer_may_be_just_the_target(inspect):
    assert inspect("countdown", '{"input": "2,7,14", "output": "=14"}')[:2] == (0, [("2,7,14", "7*2=14")])
    assert inspect("countdown", '{"input": "2,7,14", "output": "=15"}')[0] == 2


@pytest.mark.parametrize("text", ["My words\nid,prompt,answer\n1,ab,ba", "problem\nab", '{"prompt": "ab"}'])
def test_a_task_that_takes_any_text_still_sees_a_header(inspect, text):
    @mdm.register("any_text")
    class AnyText(mdm.Task):
        symbols, edges, prompt_length, answer_length = "ab", (0,), 9, 9

        def solve(self, prompt):
            return mdm.Problem(prompt, prompt[::-1], 0)

    assert inspect("any_text", text)[:2] == (0, [("ab", "ba")])
    assert "looks like a header, but names no column" in inspect("any_text", "word,reversed\nab,ba")[2]


def written(form, rows):
    """The bytes of a file, as the usual library writes that form."""
    if form == "parquet":
        sink = pyarrow.BufferOutputStream()
        parquet.write_table(pyarrow.Table.from_pylist(rows), sink)
        return sink.getvalue().to_pybytes()
    if form in ",;\t":
        text = io.StringIO()
        writer = csv.DictWriter(text, rows[0], delimiter=form)
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()
    texts = {"array": json.dumps(rows), "pretty": json.dumps(rows, indent=2), "lines": "\n".join(map(json.dumps, rows))}
    return (texts | {"plain": "\n\n".join(row["problem"] for row in rows)})[form].encode()


def open_maze(rng):
    """Walls at random, so that it has loops, open borders and open rows."""
    while True:
        height, width = rng.integers(4, 7, 2)
        cells = rng.choice(list("#  "), height * width)
        cells[[0, -1]] = ["S", "E"]
        with suppress(mdm.InvalidProblem):
            text = "\n".join(map("".join, cells.reshape(height, width)))
            problem = Maze().solve(text)
            assert problem.prompt == text
            return problem


@pytest.mark.parametrize("kind", [*SMALL_TASKS, "small sudoku", "open maze"])
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    form=st.sampled_from([",", ";", "\t", "array", "pretty", "lines", "parquet", "plain"]),
    note=st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=8),
    zipped=st.booleans(),
)
def test_problems_written_in_any_form_read_back_the_same(tmp_path_factory, kind, seed, form, note, zipped):
    task = registry.build(
        "task", kind.split()[-1], {"size": 4} if kind == "small sudoku" else SMALL_TASKS.get(kind, {})
    )
    rng = np.random.default_rng(seed)
    problems = [open_maze(rng) if kind == "open maze" else task.generate(rng) for _ in range(3)]
    rows = [{"id": f"# {n}", "note": note, "problem": p.prompt, "answer": p.answer} for n, p in enumerate(problems)]
    path = tmp_path_factory.getbasetemp() / "any-form"
    path.write_bytes((gzip.compress if zipped else bytes)(written(form, rows)))
    read = read_problems(task, path).problems
    assert [(p.prompt, p.difficulty) for p in read] == [(p.prompt, p.difficulty) for p in problems]
    assert form == "plain" or read == problems
