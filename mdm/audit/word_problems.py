"""Problems in GSM8K's form: a question, and a worked solution that ends with `#### NUMBER`."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

from mdm.audit.options import Options
from mdm.audit.problems import AuditProblems, first_problems
from mdm.data.held_out import HeldOut
from mdm.problem.strata import strata_from
from mdm.problem.task import Problem, Task
from mdm.system.errors import InvalidProblem, quote
from mdm.tables.reader import read_problems

STRATA = strata_from([1, 4, 5, 6])  # by the lines of the solution

# A dash after a digit or a bracket is a subtraction or a range, not a sign.
_NUMBER = r"(?:(?<![\w)])[-−]\\?\$?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_AMOUNT = rf"[\s*]*\\?\$?\s*{_NUMBER}"
# `#### 1. Eggs` is a heading, and `the answer is 9 * 2 = 18` means its result.
_MARKED = re.compile(
    rf"####{_AMOUNT}(?=\W*$)|(?:\\boxed\{{|[Aa]nswer is:?){_AMOUNT}(?:[-+*/×x$\d,.() ]*={_AMOUNT})*", re.M
)


class _Form(Task):
    """Only the file readers use this. A word problem has no solver, so a bare line of text is never one."""

    symbols = edges = ()
    prompt_length = answer_length = 0


def final_number(text: str) -> str | None:
    """The number that a text gives as its answer, in a plain form: the first that is marked as one, or the last."""
    marked = _MARKED.search(text)
    numbers = re.findall(_NUMBER, marked[0] if marked else text)
    if not numbers:
        return None
    plain = f"{Decimal(re.sub(r'[^-.0-9]', '', numbers[-1].replace('−', '-')) or 'NaN'):zf}"
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def read_word_problems(path: Path, options: Options, skip_invalid: bool, encoding: str | None = None) -> AuditProblems:
    task = _Form()
    file = read_problems(task, path, encoding=encoding, skip_invalid=skip_invalid, parse=_problem_from)
    held_out = HeldOut.of_file(task, file, path.name, STRATA)
    return first_problems(task, held_out, range(len(held_out.problems)), options)


def _problem_from(task: Task, fields: Mapping[str, str]) -> Problem:
    question = unicodedata.normalize("NFC", task.prompt_from(fields) or "").replace("\xa0", " ").strip()
    solution = next((fields[name] for name in task.answer_columns if fields.get(name, "").strip()), None)
    if not question or solution is None:
        raise InvalidProblem(f"the row has no {'`answer`' if question else '`question`'}")
    _, mark, result = solution.strip().rpartition("####")
    if not (mark and re.fullmatch(rf"\s*\$?{_NUMBER}\.?", result)):
        raise InvalidProblem(f"the answer ends with {quote(solution.strip()[-30:])}, and not with #### and a number")
    steps = sum(bool(line.strip()) for line in solution.splitlines())
    return Problem(question, final_number(result) or "", steps)
