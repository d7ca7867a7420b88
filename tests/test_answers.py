"""Every column of a file is accounted for, and one function gives an answer's final value."""

import json
from pathlib import Path

import pytest
from texts import QUICK, save_with_own_code, write
from tiny import ROOT, TINY, json_lines, text_of_page

import mdm
from mdm.config import registry
from mdm.evaluation.evaluator import Attempt
from mdm.evaluation.sampling import majority_is_right

CASES = ROOT / "tests/cases"
READINGS = {
    f"{folder}/{name}": case
    for folder in ("answers", "puzzles")
    for name, case in json.loads((CASES / folder / "expected.json").read_text()).items()
}
SCORINGS = json.loads((CASES / "answers/scoring.json").read_text())
GSM8K = {"answer_pattern": "#### (-?[0-9.,]+)"}


def jsonl(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


@pytest.mark.parametrize("name", READINGS)
def test_a_file_in_one_of_the_fields_forms_is_read_rightly_or_refused_with_the_remedy(cli, name):
    case = READINGS[name]
    status, out, err = cli("inspect", case["task"], CASES / name, *case.get("args", []))
    if status:
        assert (status, case["refused"] in err) == (2, True)
        assert "--skip-invalid" not in err
        return
    for found, wanted in zip(json_lines(out), case["lines"], strict=True):
        assert all(found[key] in (value if isinstance(value, list) else [value]) for key, value in wanted.items())


@pytest.mark.parametrize("name", SCORINGS)
def test_replies_are_judged_as_their_file_says(request, name):
    if "tokens" in SCORINGS[name]:
        request.getfixturevalue("distilbert")
    task, rows = registry.build("task", "text", SCORINGS[name]), json_lines((CASES / "answers" / name).read_text())
    assert [task.verify(mdm.Problem(row["prompt"], row["answer"], 0), row["reply"]) for row in rows] == [
        row["solved"] for row in rows
    ]


@pytest.mark.parametrize(
    ("options", "reference", "right", "wrong"),
    [
        (
            GSM8K,
            "#### 18",
            ["#### 18.00", "#### $18", "#### \\$18.", "#### 3\n#### 18"],
            ["#### 180", "#### 1.8", "18 "],
        ),
        (GSM8K, "[39.0]", ["#### 39", "#### 17\nNo, wait.\n#### $39"], ["#### 39/5", "#### 39\n#### $17"]),
        ({"answer_pattern": r"at (\d+)"}, "at 3:30", ["So at 3:30."], ["at 4:30", "at 3:45"]),
        ({"answer_pattern": r"answer is \(?([A-D])"}, "(B)", ["The answer is (B)."], ["The answer is (C)."]),
        ({"answer_pattern": r"answer is (.*)"}, "yes", ["So the answer is yes."], ["So the answer is no."]),
        ({"answer_pattern": r"<a>(.*?)</a>"}, "<a>cat</a>", ["<a> cat </a>"], ["<a>c at</a>"]),
        ({"scoring": "math"}, r"\$18.90", [r"\boxed{\$18.90}", r"\boxed{18.9}"], [r"\boxed{18}"]),
        ({"scoring": "math"}, "ab + 2", [r"\boxed{ab + 2}"], [r"\boxed{2}"]),
        (
            GSM8K | {"shots": 2, "examples": [["Question: a", "#### 1"], ["Question: b", "#### 2"]]},
            "#### 9",
            ["One step.\n\nAnother.\n\n#### 9", "#### 9\nQuestion: c\n#### 1"],
            ["#### 1\nQuestion: c\n#### 9"],
        ),
        (GSM8K, "39.0", ["So.\n#### 39"], ["#### 390"]),
        ({"answer_pattern": r"#### (\d+)"}, "#### 1,000", ["#### 1000"], ["#### 1,999", "#### 1", "#### 1000.5"]),
        ({"answer_pattern": r"= (\d+)"}, "x = 0110", ["y = 0110"], ["y = 110"]),
        (
            {"answer_pattern": r"\\boxed\{(.*?)\}"},
            r"So \boxed{\frac{1}{2}}.",
            [r"\boxed{\frac{1}{2}}"],
            [r"\boxed{\frac{1}{3}}"],
        ),
        ({"answer_pattern": r"\\boxed\{(.*)\}"}, r"So \boxed{7}.", [r"\boxed{7} of {all}"], [r"\boxed{8} of {all}"]),
        ({"scoring": "math"}, r"2\sqrt{2}", [r"It is \boxed{\sqrt{8}}."], [r"It is \boxed{2}.", "no"]),
        ({"scoring": "math"}, r"\left( 3, \frac{\pi}{2} \right)", [r"So $\boxed{(3,\pi/2)}$"], [r"\boxed{(3,\pi)}"]),
        ({"scoring": "math"}, r"\text{Evelyn}", [r"So \boxed{\text{Evelyn}}"], [r"So \boxed{\text{Carla}}"]),
        ({"scoring": "math"}, "x^5 - x^4 + 1", [r"\boxed{1 - x^4 + x^5}"], [r"\boxed{1}"]),
        ({"scoring": "math", "stop": ["Q:"]}, "2 + 7 = 9\n#### 9", ["It is 9.\nQ: and 4?"], ["It is 4.\nQ: and 9?"]),
        (
            GSM8K | {"shots": 2, "examples": [["Q: a", "x\n\n#### 1"], ["Q: b", "#### 2"]]},
            "#### 9",
            ["y\n\n#### 9\n\nQ: c\n#### 1"],
            ["#### 1\n\nQ: c\n#### 9"],
        ),
    ],
)
def test_a_reply_is_right_if_its_final_value_is(options, reference, right, wrong):
    task, problem = registry.build("task", "text", options), mdm.Problem("?", reference, 0)
    assert [reply for reply in right + wrong if task.verify(problem, reply)] == right


@pytest.mark.parametrize("options", [GSM8K, {"scoring": "math"}])
def test_the_majority_is_of_final_values_and_not_of_texts(options):
    task, problem = registry.build("task", "text", options), mdm.Problem("?", "#### 5", 0)
    replies = [
        "So #### 5",
        "Thus #### 5.0",
        "Well #### 5",
        "#### 4",
        "#### 4",
        "No idea",
        "No idea",
        "No idea",
        "No idea",
    ]
    attempts = [Attempt(0, reply, task.verify(problem, reply), False, [], [], 1, False) for reply in replies]
    assert (majority_is_right(task, attempts), majority_is_right(task, attempts[2:])) == (1, 0)


def test_options_in_columns_are_joined_and_known_kinds_of_column_are_left_out(inspect):
    table = "question_id,question,A,B,C,answer,subject,version\n1,Odd?,3,4,,A,sums,v1\n2,Even?,5,6,8,B,logic,v1\n"
    assert inspect("text", table)[1] == [("Odd?\nA. 3\nB. 4", "A"), ("Even?\nA. 5\nB. 6\nC. 8", "B")]


def test_a_column_of_an_unknown_kind_is_refused_with_flags_that_work(inspect):
    rows = jsonl({"table": "t", "question": "a", "answer": "b"}, {"table": "u", "question": "c", "answer": "d"})
    status, _, err = inspect("text", rows)
    assert (status, r"--task.prompt_template '{question}\n{table}'" in err, "--task.ignore_columns table" in err) == (
        2,
        True,
        True,
    )
    assert inspect("text", rows, "--task.prompt_template", r"{question}\n{table}")[1] == [("a\nt", "b"), ("c\nu", "d")]
    assert inspect("text", rows, "--task.ignore_columns", "table")[1] == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    "table",
    ["q,options,key\nOdd?,3 4,A\nEven?,5 6,B\n", "q,w1,w2,w3,key\nOdd?,3,4,6,A\nEven?,5,6,7,B\n"],
)
def test_naming_the_problems_column_does_not_drop_its_options(inspect, table):
    flags = ["--task.problem_column", "q", "--task.answer_column", "key"]
    status, _, err = inspect("text", table, *flags)
    assert (status, "--task.prompt_template" in err) == (2, True)
    assert inspect("text", table, *flags, "--task.ignore_columns", "*")[1] == [("Odd?", "A"), ("Even?", "B")]


def test_a_spaced_maze_with_a_gap_in_its_top_wall_is_not_solved_through_a_wall(inspect):
    rows = ["#S###", "#   #", "### #", "#   #", "#E###"]
    spaced, plain = ("\n".join(gap.join(row) for row in rows) + "\n" for gap in (" ", ""))
    assert inspect("maze", spaced)[1] == inspect("maze", plain)[1] != []


def test_countdown_reads_the_named_column_and_not_the_usual_one(inspect):
    rows = jsonl({"nums": [2, 3, 4, 9], "target": 18, "mine": "5,6,7"})
    assert inspect("countdown", rows, "--task.problem_column", "mine")[1][0][0] == "5,6,7,18"


def test_chat_turns_reach_the_model_as_its_own_template_writes_them():
    _, tokenizer = save_with_own_code("bert", "llada")
    file = CASES / "answers/chat_roles.jsonl"
    keys = {"denoiser": {"name": "pretrained", "model": "bert"}, "data.test_file": file, "evaluation.report": False}
    run = mdm.train("text", overrides=keys, skip_training=True, trust_remote_code=True)
    for line, row in zip(
        json_lines((run.path / "eval/predictions.jsonl").read_text()), json_lines(file.read_text()), strict=False
    ):
        theirs = tokenizer.apply_chat_template(row["messages"][:-1], add_generation_prompt=True, tokenize=False)
        assert run.task.before_answer(line["problem"]) == tokenizer.tokenize(theirs)


def test_several_training_files_are_joined(cli):
    for name, first in (("a.txt", 0), ("b.txt", 1000)):
        Path(name).write_text("".join(f"{number}+1\n" for number in range(first, first + 30)))
    keys = [
        "--data.validation_size",
        0,
        "--trainer.max_steps",
        1,
        "--data.test_size",
        2,
        "--data.stratum_size",
        0,
        "--evaluation.report",
        "false",
    ]
    assert (
        cli(
            "train",
            "--config",
            "addition",
            "--data.train_file",
            "a.txt",
            "--data.train_file",
            "b.txt",
            *keys,
            "--out",
            "run",
        )[0]
        == 0
    )
    assert mdm.load_run("run").results()["training_set"] == {"source": "a.txt, b.txt", "size": 60, "skipped": 0}


def strata_of(cli, difficulties, *flags):
    write(
        "file.csv",
        ["prompt", "answer", "difficulty"],
        [(f"p{number}", "a", each) for number, each in enumerate(difficulties)],
    )
    status, out, err = cli("inspect", "text", "file.csv", *flags)
    return err if status else [line["difficulty"] for line in json_lines(out)]


def test_difficulties_are_ranked_by_meaning_and_a_faulty_one_is_named(cli):
    assert strata_of(cli, ["Level 5", "Level 10", "Level 1"]) == [1, 2, 0]
    assert "line 3: the difficulty 'n/a' is not a number" in strata_of(cli, ["1", "n/a", "2"])
    assert strata_of(cli, ["1", "n/a", "2"], "--skip-invalid") == [1, 2]
    assert "1.200 may mark thousands" in strata_of(cli, ["0,5", "1.200"])


def test_groups_with_no_order_are_scored_and_none_is_called_the_hardest():
    rows = [{"prompt": f"{number}", "answer": "a", "subject": ("copy", "sort")[number % 2]} for number in range(200)]
    run = mdm.train(
        "text", rows=rows, overrides=QUICK | {"task.difficulty_column": "subject", "evaluation.report": True}
    )
    assert {row["stratum"]: row["kind"] for row in run.results()["rows"]} == {
        "natural": "natural",
        "copy": "group",
        "sort": "group",
    }
    assert "hardest" not in (run.path / "metrics.csv").read_text()
    assert "hardest problems" not in text_of_page(run.path / "eval/report.html")


def test_any_tasks_columns_are_chosen_by_flag(inspect):
    flags = ["--task.problem_column", "Aufgabe", "--task.answer_column", "Ergebnis"]
    assert inspect("addition", "Nr,Aufgabe,Ergebnis\n1,2+3,5\n", *flags)[1] == [("2+3", "5")]
    assert "is wrong" in inspect("addition", "Nr,Aufgabe,Ergebnis\n1,2+3,6\n", *flags)[2]
    assert inspect(
        "addition", jsonl({"question": "1+1", "more": {"sum of": "7+8"}}), "--task.problem_column", "more.sum of"
    )[1] == [("7+8", "15")]


@pytest.mark.parametrize(
    ("task", "dataset"), [("sudoku", "sudoku"), ("sudoku", "mini_sudoku"), ("countdown", "countdown")]
)
def test_reasoning_gyms_own_dumps_are_read(inspect, task, dataset):
    import reasoning_gym

    options = (
        {"min_numbers": 3, "max_numbers": 3, "min_target": 10, "operators": ("+", "*")} if task == "countdown" else {}
    )
    entries = list(reasoning_gym.create_dataset(dataset, size=3, seed=0, **options))
    status, found, err = inspect(task, jsonl(*entries))
    assert (status, len(found)) == (0, 3), err
    for (prompt, answer), entry in zip(found, entries, strict=True):
        assert (
            prompt.endswith(f",{entry['metadata']['target']}")
            if task == "countdown"
            else answer == "".join(entry["answer"].split())
        )


def test_countdowns_wrong_expressions_and_doubtful_targets_are_refused(inspect):
    for wrong in ("14 + 6 + 3", "(14 - 6) * 3 * 1", "14 ** 6 ** 3", "14 (6) 3"):
        assert "is wrong" in inspect("countdown", jsonl({"nums": [14, 6, 3], "target": 24, "solution": wrong}))[2]
    doubtful = jsonl({"input": "2,3,4,24", "output": "24"})
    assert "may be a number or the target" in inspect("countdown", doubtful)[2]
    assert inspect("countdown", doubtful, "--task.problem_column", "input")[1][0][0] == "2,3,4,24"


def test_of_a_maze_past_the_limit_only_the_beginning_is_looked_at(inspect):
    lines = [mdm.Line(number, "#" * 2000) for number in range(1, 2000)]
    assert list(registry.build("task", "maze", {}).records(lines)) == lines[:1]
    status, found, err = inspect("maze", "#####\n" * 1500 + "\nS E\n", "--skip-invalid")
    assert (status, len(found), "line 1: the maze is beyond the limit" in err) == (0, 1, True)


def test_a_program_is_the_same_problem_with_its_lines_in_another_order():
    module, data = mdm.build(TINY, overrides={"task": "program"})
    mdm.train(TINY, overrides={"task": "program", "trainer.max_steps": 1}, skip_evaluation=True, out="run")
    shuffled = [{"problem": " ".join(reversed(each.prompt.split()))} for each in data.sets.training[:20]]
    assert mdm.evaluate("run", data=shuffled, decoders="confidence")["test_set"]["seen_in_training"] == 20
    assert len({module.layout.task.canonical(each.prompt) for each in data.sets.training}) == 200
