"""From a row's fields to its problem. A task that can solve takes the first column that parses, nested ones too."""

import json
from collections.abc import Iterator
from contextlib import suppress

from mdm.problem.task import Fields, Problem, Task, column_name
from mdm.system import InvalidProblem, quote

from .fields import Numeral, fields_of


def problem_in(task: Task, fields: Fields) -> Problem:
    if not task.can("solve"):
        return _given_problem(task, fields if task.chooses_columns else _as_chosen(task, fields))
    failures = []
    for view in _views(task, _as_chosen(task, fields)):
        try:
            problem = task.solve(_prompt_in(task, view))
        except InvalidProblem as failure:
            failures.append(failure)
        else:
            answer = task.answer_from(view)
            return task.with_answer(problem, answer) if answer and answer.strip() else problem
    raise failures[0]


def _prompt_in(task: Task, fields: Fields) -> str:
    prompt = task.prompt_from(fields)
    if prompt is None:
        raise InvalidProblem(f"none of the fields {quote(', '.join(fields))} holds the problem. {task.columns_hint()}")
    if not prompt.strip():
        raise InvalidProblem("the problem is empty")
    return prompt


def _given_problem(task: Task, fields: Fields) -> Problem:
    prompt, answer = _prompt_in(task, fields), task.answer_from(fields)
    if answer is None:
        raise InvalidProblem(
            f"the row has no answer under {' or '.join(task.answer_columns)}, and the task cannot solve"
        )
    if not answer.strip():
        raise InvalidProblem("the answer is empty")
    return task.given_problem(prompt, answer, fields)


def _views(task: Task, fields: Fields) -> Iterator[Fields]:
    """The row; then the row without one candidate for the problem after another; then each nested object likewise."""
    yield fields
    if task.problem_column:
        return
    candidates = [name for name in task.problem_columns if name in fields]
    for count in range(1, len(candidates) + 1):
        yield {name: text for name, text in fields.items() if name not in candidates[:count]}
    answers = {name: fields[name] for name in task.answer_columns if name in fields}
    for inner in filter(None, (_nested(task, text) for text in fields.values())):
        yield from _views(task, answers | inner)


def _as_chosen(task: Task, fields: Fields) -> Fields:
    """The row, with the columns that the user has chosen under the names that the task looks for first."""
    choices = (task.problem_column, task.problem_columns[0]), (task.answer_column, task.answer_columns[0])
    chosen = {usual: _cell(task, fields, column) for column, usual in choices if column}
    return {**fields, **chosen} if chosen else fields


def _cell(task: Task, fields: Fields, column: str) -> str:
    outer, _, inner = column.partition(".")
    if column_name(column) in fields:
        return fields[column_name(column)]
    if inner and column_name(outer) in fields:
        return _cell(task, _nested(task, fields[column_name(outer)]), inner)
    raise InvalidProblem(f"the row has no column {quote(column)}; it has {quote(', '.join(fields))}")


def _nested(task: Task, text: str) -> dict[str, str]:
    """The fields of a cell that is a JSON object; none for any other."""
    with suppress(ValueError, RecursionError):
        if text.startswith("{") and isinstance(inner := fields_of(task, json.loads(text, parse_int=Numeral)), dict):
            return inner
    return {}
