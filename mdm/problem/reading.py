"""The hooks of a `Task` that turn the rows of a user's file into problems.

Encodings, delimiters and JSON are dealt with before. A row comes as `fields`: the text of each column, in the
file's order, by its name in lower case without punctuation.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from mdm.problem.problem import Problem
from mdm.problem.records import Line, column_name, content_lines
from mdm.system.errors import InvalidProblem, quote


class ReadingHooks(ABC):
    """By default a table has a column of problems and perhaps one of answers, and plain text has a problem a line."""

    # How a file's fields are read. `tidily` trims them, folds full-width characters and takes 958.0 for 958.
    # `with spaces` does not trim. `exactly` changes nothing, takes no row for a comment, and gives a list as JSON.
    reads: ClassVar[Literal["tidily", "with spaces", "exactly"]] = "tidily"
    # What users' files call the columns. Of several, the first counts.
    problem_columns: ClassVar[Sequence[str]] = ("problem", "question", "prompt", "input")
    answer_columns: ClassVar[Sequence[str]] = ("answer", "solution", "output")

    # The user's own choice, by name or as `a.b` inside a nested column. Every task has these two as options.
    problem_column: str | None = None
    answer_column: str | None = None
    chooses_columns: ClassVar[bool] = False  # true if its `prompt_from` and `answer_from` follow those themselves

    @abstractmethod
    def verify(self, problem: Problem, answer: str) -> bool: ...

    @abstractmethod
    def prompt_symbols(self, prompt: str) -> list[str]: ...

    # Plain text

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Cuts a plain text file into one text a problem, numbered by its first line."""
        return content_lines(lines)

    def parse_record(self, text: str) -> Mapping[str, str]:
        """Names the parts of such a text, as the columns of a table would."""
        return {"problem": text}

    def is_record(self, first_line: str) -> bool:
        """Whether a file that begins so is plain text for certain, and is not to be searched for a header."""
        return False

    # Columns

    def is_header(self, names: Sequence[str]) -> bool:
        """Whether a row with these columns would hold a problem."""
        if self.problem_column:
            return column_name(self.problem_column.partition(".")[0]) in names
        return self.prompt_from(dict.fromkeys(names, "0")) is not None

    def prompt_from(self, fields: Mapping[str, str]) -> str | None:
        """The problem that a row holds, or None if it lacks the columns."""
        present = [name for name in self.problem_columns if name in fields]
        return next(filter(None, (fields[name] for name in present)), "") if present else None

    def answer_from(self, fields: Mapping[str, str]) -> str | None:
        """The answer that a row gives, or None if it lacks the columns. No other column stands in for an empty one."""
        return next((fields[name] for name in self.answer_columns if name in fields), None)

    def columns_hint(self) -> str:
        """What to tell a user whose file has no column that `prompt_from` knows."""
        return f"Call the problems' column one of: {', '.join(self.problem_columns)}; or name it with --task.problem_column"

    def describe_columns(self, names: Sequence[str]) -> str | None:
        """For a task that chooses among a file's columns: what to tell the user of its choice."""
        return None

    def doubtful_columns(self, names: Sequence[str]) -> Mapping[str, str | None]:
        """Those that are left out, but may be part of the problem.

        A file is refused if two rows have one prompt and different answers, and one of these tells them apart.
        Where a column comes with a remedy, the file is refused with it unless that column is the same in every row.
        """
        return {}

    # From a row to its problem

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        """The problem with the answer that a file gives for it. Raises `InvalidProblem` if that is wrong."""
        if not self.verify(problem, answer):
            raise InvalidProblem(
                f"the given answer {quote(answer)} is wrong; a right one is {quote(problem.answer, 90)}"
            )
        return replace(problem, answer=answer)

    def given_problem(self, prompt: str, answer: str, fields: Mapping[str, str]) -> Problem:
        """For a task that cannot `solve`: the problem of a row, whose answer is taken on trust.

        `fields` holds the whole row. By default, difficulty is the length of the prompt.
        """
        return Problem(prompt, answer, len(self.prompt_symbols(prompt)))
