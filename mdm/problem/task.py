"""The `Task`: a family of problems, their answers and what makes one hard.

A task thinks in text and in *answer units*, the pieces that a model writes one at a time: a digit,
a cell, a number. It never sees a token position; those belong to the `Layout`.
"""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from numpy.random import Generator

from mdm.system import AnyMapping, InvalidProblem, MissingAbility, quote

from .drawing import Cell, Drawing
from .part import Part
from .strata import Stratum, strata_from
from .tokenizer import Tokenizer


@dataclass(frozen=True, slots=True)
class Problem:
    prompt: str
    answer: str  # a right answer; the task may accept others too
    difficulty: float
    metadata: AnyMapping = field(default_factory=dict, hash=False)  # for the task's own use; JSON values


@dataclass(frozen=True)
class Symmetry:
    """A way to turn any problem into an equivalent one.

    Symbol i of the new prompt is the old prompt's symbol `prompt[i]`, and likewise for the answer's
    units. Then every symbol is replaced according to `rename`.
    """

    prompt: Sequence[int]
    answer: Sequence[int]
    rename: Mapping[str, str] = field(default_factory=dict)


Fields = Mapping[str, str]  # a row of a user's file: the text of each column, in order, by its `column_name`


class Line(NamedTuple):
    number: int  # counted from 1
    text: str  # without its line ending


def column_name(text: str) -> str:
    """The name by which a row's fields know a column: in lower case, and without punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def content_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that say something, trimmed, without `#` comments and a spreadsheet's empty rows."""
    for number, text in lines:
        text = re.sub(r"(^|[\s\"])#(\s.*|$)|^\s*\"?#.*", "", text).strip(' \t,;"')
        if text:
            yield Line(number, text)


class Task(Part):
    """A family of problems. A subclass supplies `symbols`, `edges` and the two lengths; the rest is optional.

    Three abilities are worth adding. Without `generate`, problems come from a file. Without `solve`, a file
    must give the answers. Without `order`, there is no oracle decoder, and so no diagnosis.

    The arguments of the constructor are the task's options: `--task.NAME VALUE`.

    Every further hook has a default. They follow by their job: tokens and sizes, strata and splits, users' files,
    and explaining wrong answers.
    """

    symbols: ClassVar[Sequence[str]]  # every symbol of a prompt, and every token of an answer

    @property
    @abstractmethod
    def edges(self) -> Sequence[float]:
        """The lower edges of the strata, rising. Like the two lengths, it may be a class attribute."""

    @property
    @abstractmethod
    def prompt_length(self) -> int:
        """The most symbols that a prompt has."""

    @property
    @abstractmethod
    def answer_length(self) -> int:
        """The most tokens that an answer's units have together."""

    def generate(self, rng: Generator) -> Problem:
        """A problem from the natural distribution, drawn with `rng` alone."""
        raise MissingAbility(
            f"The task {type(self).__name__} cannot generate problems. Give it `generate`, or pass a file with "
            "enough problems as --data.train_file."
        )

    def solve(self, prompt: str) -> Problem:
        """The problem that a user's text describes, in its tidy form. Raises `InvalidProblem`."""
        raise MissingAbility(f"The task {type(self).__name__} cannot solve problems. Give it `solve`.")

    def verify(self, problem: Problem, answer: str) -> bool:
        """Whether `answer`, which may be any text at all, is right."""
        return answer == problem.answer

    def final_value(self, answer: str) -> Hashable | None:
        """What an answer comes to, or None if it says nothing. Answers of equal value vote together."""
        return answer

    @property
    def has_several_answers(self) -> bool:
        """Whether `verify` may accept others than the reference. By default, whether the subclass overrides it."""
        return type(self).verify is not Task.verify

    def order(self, problem: Problem) -> Sequence[int]:
        """The oracle's rank of each answer unit: from 0, lowest first, ties allowed."""
        raise MissingAbility(f"The task {type(self).__name__} has no oracle order. Give it `order`.")

    def can(self, ability: Literal["generate", "solve", "order"]) -> bool:
        """Whether the subclass supplies that method."""
        return getattr(type(self), ability) is not getattr(Task, ability)

    # Tokens and sizes. By default every character is a symbol of the prompt, or a unit of the answer.

    layouts: ClassVar[Mapping[str, type]] = {}  # the task's own subclasses of `Layout`, beside `sequence`
    decided_by_data: ClassVar[Sequence[str]] = ()  # the options that `options_from_data` fills in where they are None
    private_options: ClassVar[Sequence[str]] = ()  # those that hold the user's text. Results have only their hashes

    def make_tokenizer(self) -> Tokenizer:
        """How the task's text is cut into `symbols`: by default, into characters."""
        return Tokenizer(self.symbols)

    @cached_property
    def _task_tokenizer(self) -> Tokenizer:
        return self.make_tokenizer()

    def prompt_symbols(self, prompt: str) -> list[str]:
        return self._task_tokenizer.split(prompt)

    def units(self, problem: Problem) -> list[str]:
        return self._task_tokenizer.split(problem.answer)

    def clues(self, prompt: str) -> Sequence[str | None] | None:
        """If the prompt fixes the answer's shape: each unit that it gives away, and None for the others."""
        return None

    def join(self, prompt: str, units: Sequence[str]) -> str:
        """The answer that a model's units spell. The inverse of `units`."""
        return self._task_tokenizer.join(units)

    def check_size(self, prompt: str) -> None:
        """Raises `InvalidProblem` if a model trained with these options cannot hold the problem."""
        size = len(self.prompt_symbols(prompt))
        if size > self.prompt_length:
            raise InvalidProblem(f"the problem has {size} symbols, and the model holds {self.prompt_length}")

    def check_answer_size(self, problem: Problem) -> None:
        """The same for the answer, where the task can name a better remedy than the layout."""

    def options_from_data(self, read: Callable[..., Sequence[Problem]]) -> AnyMapping:
        """Options that the data decide, such as a vocabulary. `read()` gives the training file's problems, and
        `read(path)` another file's. One that the run will hold out has the key `held out` in its metadata.

        The task is built again with them before training, and they stay with the run.
        """
        return {}

    @classmethod
    def options_to_evaluate(cls, options: AnyMapping, trained: AnyMapping | None) -> AnyMapping:
        """What changes in the options for an evaluation. `trained` are the run's, or None for a model as it is."""
        return {}

    def options_to_export(self, *, test_set: bool, examples: bool) -> AnyMapping:
        """What changes in the options for an export, which takes the user's test rows and examples only on request."""
        return {}

    # Strata and splits. By default a stratum is filled by drawing natural problems.

    fewer_is_harder: ClassVar[bool] = False  # true if the hardest stratum is the lowest

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        """Candidates for one problem of `stratum`; the first that fits is taken. Override it for rare strata."""
        yield self.generate(rng)

    def strata(self) -> list[Stratum]:
        return strata_from(self.edges)

    def canonical(self, prompt: str) -> str:
        """The same text for all prompts that are one problem in disguise. It decides the split."""
        return prompt

    def symmetry(self, rng: Generator) -> Symmetry | None:
        """A random symmetry, if the task has any. It must leave `canonical` unchanged."""
        return None

    def is_of_kind(self, problem: Problem, kind: str) -> bool:
        """Whether the problem is of a kind that is no range of difficulty. `data.kinds` gives each a row of results."""
        raise MissingAbility(f"The task {type(self).__name__} knows no problems of the kind {quote(kind)}.")

    def always_shown(self) -> Sequence[Problem]:
        """Solved examples that go with every prompt. A model that trains with them has seen them."""
        return ()

    # Users' files. A row comes as `fields`: the text of each column, in the file's order, by its `column_name`.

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

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Cuts a plain text file into one text a problem, numbered by its first line."""
        return content_lines(lines)

    def parse_record(self, text: str) -> Mapping[str, str]:
        """Names the parts of such a text, as the columns of a table would."""
        return {"problem": text}

    def is_record(self, first_line: str) -> bool:
        """Whether a file that begins so is plain text for certain, and is not to be searched for a header."""
        return False

    def is_header(self, names: Sequence[str]) -> bool:
        """Whether a row with these columns would hold a problem."""
        if self.problem_column:
            return column_name(self.problem_column.partition(".")[0]) in names
        return self.prompt_from(dict.fromkeys(names, "0")) is not None

    def prompt_from(self, fields: Fields) -> str | None:
        """The problem that a row holds, or None if it lacks the columns."""
        present = [name for name in self.problem_columns if name in fields]
        return next(filter(None, (fields[name] for name in present)), "") if present else None

    def answer_from(self, fields: Fields) -> str | None:
        """The answer that a row gives, or None if it lacks the columns. No other column stands in for an empty one."""
        return next((fields[name] for name in self.answer_columns if name in fields), None)

    def columns_hint(self) -> str:
        """What to tell a user whose file has no column that `prompt_from` knows."""
        return f"Call the problems' column one of: {', '.join(self.problem_columns)}; or pass --task.problem_column"

    def describe_columns(self, names: Sequence[str]) -> str | None:
        """For a task that chooses among a file's columns: what to tell the user of its choice."""
        return None

    def doubtful_columns(self, names: Sequence[str]) -> Mapping[str, str | None]:
        """Those that are left out, but may be part of the problem.

        A file is refused if two rows have one prompt and different answers, and one of these tells them apart.
        Where a column comes with a remedy, the file is refused with it unless that column is the same in every row.
        """
        return {}

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        """The problem with the answer that a file gives for it. Raises `InvalidProblem` if that is wrong."""
        if not self.verify(problem, answer):
            raise InvalidProblem(
                f"the given answer {quote(answer)} is wrong; a right one is {quote(problem.answer, 90)}"
            )
        return replace(problem, answer=answer)

    def given_problem(self, prompt: str, answer: str, fields: Fields) -> Problem:
        """For a task that cannot `solve`: the problem of a row, whose answer is taken on trust.

        `fields` holds the whole row. By default, difficulty is the length of the prompt.
        """
        return Problem(prompt, answer, len(self.prompt_symbols(prompt)))

    # Explaining wrong answers. A diagnosis needs only `order`, and each of these makes it say more.

    caveat: ClassVar[str | None] = None  # why the oracle's scores are no evidence; no verdict then rests on them
    error_facts: ClassVar[Mapping[str, str]] = {}  # for reports: what each fact of `describe_error` means

    def other_order(self, problem: Problem, name: str) -> Sequence[int]:
        """Like `order`, for a task with several oracles. The decoder `oracle:order=NAME` follows it."""
        raise MissingAbility(f"The task {type(self).__name__} has no order named {quote(name)}.")

    def dependencies(self, problem: Problem) -> Sequence[Sequence[int]] | None:
        """For each answer unit, the units that it is worked out from. They rank before it.

        Without these, a unit is taken to depend on those of the rank before its own.
        """
        return None

    def faults(self, problem: Problem, units: Sequence[str]) -> Sequence[Sequence[int]] | None:
        """For a task with several right answers: groups of a wrong answer's `units` that cannot stand together.

        The group that was completed first made the answer invalid, and its least likely commit takes the
        blame. Without this, the blame goes to the first commit that differs from the reference answer.
        """
        return None

    def describe_error(self, problem: Problem, units: Sequence[str], first: int | None) -> Mapping[str, str | int]:
        """Facts about a wrong answer, whose values the diagnosis counts. `first` is the first wrong commit's unit."""
        return {}

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        """A picture of the problem with the units written so far; the others are a middle dot."""
        return Drawing([[Cell(prompt)], [Cell(text, unit) for unit, text in enumerate(units)]])
