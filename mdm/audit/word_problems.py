"""Problems in GSM8K's form: a question, and a worked solution that ends with `#### NUMBER`."""

from functools import cache
from pathlib import Path

from mdm.audit.options import Options
from mdm.audit.problems import AuditProblems, first_problems
from mdm.config import registry
from mdm.data.held_out import HeldOut
from mdm.problem.strata import strata_from
from mdm.problem.task import Problem, Task
from mdm.tables.reader import read_problems

STRATA = strata_from([1, 4, 5, 6])  # by the lines of the solution


@cache
def _task() -> Task:
    return registry.build("task", "text", {"scoring": "math", "stop": ["\n\nQuestion"]})


def final_answer(reply: str) -> str:
    """Its final value, as the task text reads it with --task.scoring math. A reply without one stands for itself."""
    return str(_task().final_value(reply) or reply)


def read_word_problems(path: Path, options: Options, skip_invalid: bool, encoding: str | None = None) -> AuditProblems:
    reader = registry.build("task", "text", {"answer_pattern": r"#### *(-?[0-9.,]+)", "ignore_columns": ["*"]})
    file = read_problems(reader, path, encoding=encoding, skip_invalid=skip_invalid)
    file.difficulties[:] = steps = [sum(map(bool, map(str.strip, each.answer.splitlines()))) for each in file.problems]
    file.problems = [
        Problem(each.prompt.strip(), reader.final_value(each.answer) or each.answer, count)
        for each, count in zip(file.problems, steps, strict=True)
    ]
    held_out = HeldOut.of_file(_task(), file, path.name, STRATA)
    return first_problems(_task(), held_out, range(len(held_out.problems)), options)
