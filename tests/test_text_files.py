"""The forms in which the field keeps prompts and answers. Each is read whole, or refused with its cause."""

import gzip
import io
import json
import resource
import subprocess
import sys
from pathlib import Path

import pyarrow
import pytest
from mdm.tasks.text import Text
from pyarrow import parquet
from texts import QUICK_FLAGS, pairs
from tiny import text_of_page


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_parquet(*rows, **options):
    parquet.write_table(pyarrow.Table.from_pylist(list(rows)), file := io.BytesIO(), **options)
    return file.getvalue()


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


TASKS = [
    {"instruction": "Count.", "input": "a b", "output": "2"},
    {"instruction": "Greet.", "input": "", "output": "hi"},
]
TASKS_READ = [("Count.\na b", "2"), ("Greet.", "hi")]
READINGS = {
    "instruction and input": (lines(*TASKS), [], TASKS_READ),
    "an indented array": (json.dumps(TASKS, indent=2), [], TASKS_READ),
    "indented objects": ("\n".join(json.dumps(row, indent=2) for row in TASKS), [], TASKS_READ),
    "rows in an object": (json.dumps({"name": "set", "tags": ["x"], "data": TASKS}), [], TASKS_READ),
    "body and question": ("Question,Body,Answer\nWho?,Ann ran.,Ann", [], [("Ann ran.\nWho?", "Ann")]),
    "context and options": (
        lines({"question": "Which?", "context": "Up.", "options": ["up", "down"], "answer": "up"}),
        [],
        [("Up.\nWhich?\nup\ndown", "up")],
    ),
    "a source that is a name": ("source,sentence,label\nweb,It rains.,1", [], [("It rains.", "1")]),
    "a conversation": (
        lines({"messages": chat(("system", "Be brief."), ("user", "1+1"), ("assistant", "2"))}),
        [],
        [("Be brief.\n1+1", "2")],
    ),
    "a chat as the prompt, and a nested answer": (
        as_parquet({"prompt": chat(("user", "2+2")), "reward": {"truth": "4"}}),
        ["--task.answer_column", "reward.truth"],
        [("2+2", "4")],
    ),
    "grids": (
        lines({"input": [[1, 2], [3, 4]], "output": "a"}, {"input": [[12], [34]], "output": "b"}),
        [],
        [("[[1,2],[3,4]]", "a"), ("[[12],[34]]", "b")],
    ),
    "templates": (
        "x,y,sum,note\n1,2,3,ok",
        ["--task.prompt_template", r"{x}+{y}\n", "--task.answer_template", "={sum}"],
        [("1+2\n", "=3")],
    ),
    "a line format": (
        "Q: up A: UP\nQ: on A: ON",
        ["--task.line_format", "Q: {prompt} A: {answer}"],
        [("up", "UP"), ("on", "ON")],
    ),
    "spaces after the commas": ("prompt, answer\nab, ba", [], [("ab", "ba")]),
    "spaces in the rows alone": ("prompt,answer\nab, ba\ncd, dc", [], [("ab", "ba"), ("cd", "dc")]),
    "a category called sum": ("kind,prompt,answer\nmax,1 2,2\nsum,1 1,2", [], [("1 2", "2"), ("1 1", "2")]),
    "words without a header": ("hello\tolleh\nab\tba", [], [("hello", "olleh"), ("ab", "ba")]),
    "three columns by number": (
        "7\tab\tba",
        ["--task.problem_column", "2", "--task.answer_column", "3"],
        [("ab", "ba")],
    ),
    "Shift-JIS": ("prompt,answer\n山川,川山".encode("shift-jis"), ["--data.encoding", "shift-jis"], [("山川", "川山")]),
    "UTF-16": ("prompt,answer\né,è".encode("utf-16"), [], [("é", "è")]),
    "a bad byte in a column that is not used": ("prompt,answer,id\né,e,".encode() + b"\xe9", [], [("é", "e")]),
}
REFUSALS = {
    "an empty answer beside a label": ("prompt,answer,label\na,b,1\nc,,0", "line 3: the answer is empty"),
    "one byte of Windows-1252": ("prompt,answer\ncafé,a\n".encode() + b"th\xe9,b", "line 3: some bytes"),
    "Windows-1251": ("prompt,answer\nжд,дж".encode("cp1251"), "--data.encoding"),
    "a comma in a difficulty": ('prompt,answer,difficulty\na,b,"1,000"', "thousands or decimals"),
    "three columns without a header": ("7\tab\tba", "--task.problem_column"),
    "a pointer of Git LFS": ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "Git LFS"),
    "two prompts": ("question,prompt,answer\na,b,c", "could be the prompt"),
    "a column that tells rows apart": ("story_part,question,answer\nx,Who?,a\ny,Who?,b", "may be part of the problem"),
    "a source that is the input": ("instruction,source,target\nSay,a,b\nWrite,c,d", "--task.ignore_columns source"),
    "a target that is given": ("input,target,output\n1 2,3,yes\n2 2,5,no", "--task.ignore_columns target"),
    "further answers": ("question,answer,answer2,answer3\na,b,c,d\ne,f,g,h", "--task.ignore_columns answer2 answer3"),
    "stored by column": (json.dumps({"question": {"0": "a", "1": "b"}, "answer": {"0": "x", "1": "y"}}), "by column"),
    "two lists of rows": (json.dumps({"train": TASKS, "test": TASKS}), "Give each a file"),
}


@pytest.mark.parametrize("name", READINGS)
def test_a_file_is_read_as_it_is_meant(inspect, name):
    content, flags, expected = READINGS[name]
    status, problems, err = inspect("text", content, *flags)
    assert status == 0, err
    assert problems == expected
    assert "the prompt is from column" in err


@pytest.mark.parametrize("name", REFUSALS)
def test_a_file_that_cannot_be_read_for_certain_is_refused(inspect, name):
    content, cause = REFUSALS[name]
    status, _, err = inspect("text", content)
    assert status == 2
    assert cause in err


def repeated_in_parquet():
    column = pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * 50_000), ["a" * 100_000])
    table = pyarrow.table({"prompt": column, "answer": column})
    parquet.write_table(table, file := io.BytesIO(), compression="zstd", store_schema=False)
    return file.getvalue()


@pytest.mark.parametrize(
    "make", [repeated_in_parquet, lambda: gzip.compress(b"1" * 2**24) * 200], ids=["Parquet", "gzip"]
)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_within_two(make):
    Path("bomb").write_bytes(make())

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))

    command = [sys.executable, "-m", "mdm", "inspect", "text", "bomb"]
    done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "beyond the limit of 200 times" in done.stderr


@pytest.mark.parametrize(
    "row",
    [
        lambda word, answer: {"messages": chat(("user", word), ("assistant", answer))},
        lambda word, answer: {"instruction": "Turn", "input": word, "output": answer},
    ],
    ids=["chat", "instruction"],
)
def test_such_a_file_trains_to_a_report(cli, row):
    Path("rows.jsonl").write_text(lines(*(row(*pair) for pair in pairs())))
    flags = ["--data.train_file", "rows.jsonl", "--evaluation.report", "true", "--out", "run"]
    assert cli("train", *QUICK_FLAGS, *flags)[0] == 0
    assert "problems from rows.jsonl" in text_of_page("run/eval/report.html")


def test_an_answer_pattern_scores_the_final_answer_alone():
    task = Text(answer_pattern=r"#### (\d+)")
    problem = task.given_problem("1+2", "1 and 2 make 3 #### 3", {})
    verdicts = [task.verify(problem, answer) for answer in ("so #### 3", "#### 4 #### 3", "#### 3 #### 4", "3")]
    assert verdicts == [True, True, False, False]
