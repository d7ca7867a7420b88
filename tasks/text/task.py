"""The text task, and its layout."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, Field

from mdm import Axis, Cell, Drawing, Frame, InvalidProblem, Layout, Line, Problem, Stratum, Task, Tokenizer, quote

from .tokenizers import HuggingFace, Words

END, SEPARATOR = "<end>", "<sep>"
MAX_TOKENS = 16_384  # of a prompt, or of an answer

_MOST_STRATA, _MOST_LEVELS = 8, 50
_EASY_TO_HARD = (
    *("trivial", "very easy", "beginner", "simple", "easy", "low", "normal", "moderate", "intermediate", "medium"),
    *("hard", "difficult", "high", "advanced", "very hard", "expert", "extreme"),
)

Length = Annotated[int, Field(gt=0, le=MAX_TOKENS)]


def _found_from_anywhere(tokens: str) -> str:
    is_folder = tokens not in ("characters", "words") and Path(tokens).is_dir()
    return str(Path(tokens).resolve()) if is_folder else tokens


class TextLayout(Layout["Text"]):
    """The prompt, a separator, and the answer, filled up with end tokens.

    A position knows its part, its place in that part, and its place counted back from the prompt's end.
    """

    def vocabulary(self) -> list[str]:
        return [END, SEPARATOR, *self.task.symbols]

    def length(self) -> int:
        return self.task.prompt_length + 1 + self.task.answer_length

    def axes(self) -> list[Axis]:
        places = Axis(max(self.task.prompt_length, self.task.answer_length) + 1, "embedding")
        return [Axis(2, "embedding"), places, places, Axis(self.length(), "rotary")]

    def frame(self, prompt: str) -> Frame:
        given, room = self.task.prompt_symbols(prompt), self.task.answer_length
        places = np.concatenate([np.arange(len(given) + 1), np.arange(room)])
        positions = np.arange(len(places))
        coordinates = [positions > len(given), places, (len(given) - places).clip(min=0), positions]
        return Frame([*given, SEPARATOR, *[None] * room], np.column_stack(coordinates))

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        written = super().write(problem)
        return written + [(END, None)] * (self.task.answer_length - len(written))

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        return list(takewhile(lambda token: token != END, written))


@dataclass(kw_only=True)
class Text(Task):
    """Prompts and answers from --data.train_file, exactly as they are written. Only the file's answer is right.

    Options:
        problem_column, answer_column: by default one called `prompt`, `question`, ... and `answer`, `output`, ...
        difficulty_column: numbers, or names such as `easy`. By default a column called `difficulty`, and without
            one the prompt's length.
        order_column: the oracle's rank of each token of the answer, such as `2 1 0`.
        tokens: `characters`, `words`, or the name or folder of a Hugging Face tokenizer.
        whole_vocabulary: take all of that tokenizer's tokens, and not only those that the file uses.
        extra_text: text whose tokens join the vocabulary, for test files that have more than the training file.
        vocabulary, max_prompt, max_answer, levels, difficulty_edges, difficulty_is: these are taken from the
            training file unless they are given, and stay with the run. `levels` names the difficulties, easiest first.
    """

    problem_column: str | None = None
    answer_column: str | None = None
    difficulty_column: str | None = None
    order_column: str | None = None
    tokens: Annotated[str, AfterValidator(_found_from_anywhere)] = "characters"
    whole_vocabulary: bool = False
    extra_text: str = ""
    vocabulary: list[str] | None = None
    max_prompt: Length | None = None
    max_answer: Length | None = None
    levels: list[str] | None = None
    difficulty_edges: list[float] | None = None
    difficulty_is: Literal["length", "column"] | None = None

    reads = "exactly"
    decided_by_data: ClassVar[Sequence[str]] = (
        "vocabulary",
        "max_prompt",
        "max_answer",
        "levels",
        "difficulty_edges",
        "difficulty_is",
    )
    layouts: ClassVar = {"sequence": TextLayout}

    def __post_init__(self) -> None:
        prompts = (*Task.problem_columns, "source", "instruction")
        answers = (*Task.answer_columns, "target", "completion", "response", "label")
        counts = "the file's own" if self.difficulty_is == "column" else "the length of the prompt"
        vars(self).update(
            problem_columns=(_name(self.problem_column),) if self.problem_column else prompts,
            answer_columns=(_name(self.answer_column),) if self.answer_column else answers,
            description=f"Write the answer that the user's file gives for a prompt. Difficulty is {counts}.",
        )
        if self.tokens not in ("characters", "words"):
            vars(self)["caveat"] = f"An answer is right if {self.tokens} cuts it into the same tokens as the file's."

    # What the training file decides

    def options_from_data(self, read: Callable[[], Sequence[Problem]]) -> Mapping[str, Any]:
        if None not in (self.vocabulary, self.max_prompt, self.max_answer, self.difficulty_edges, self.difficulty_is):
            return {}
        problems = read()
        prompts = [self.prompt_symbols(problem.prompt) for problem in problems]
        answers = [self.units(problem) for problem in problems]
        used = {token for tokens in (*prompts, *answers, self._cutter.split(self.extra_text)) for token in tokens}
        spellings: dict[str, str] = {}
        for name in (problem.metadata["level"] for problem in problems if "level" in problem.metadata):
            spellings.setdefault(_plain(name), name)
        names = list(spellings.values())
        if (
            names
            and not self.levels
            and not (len(names) <= _MOST_LEVELS and all("level" in p.metadata for p in problems))
        ):
            raise InvalidProblem(
                f"The difficulties should be all numbers, or all names, of which there may be {_MOST_LEVELS}. "
                f"{quote(names[0])} is no number."
            )
        levels = self.levels or _easiest_first(names)
        found = {
            "vocabulary": [] if self.whole_vocabulary else sorted(used),
            "max_prompt": max(map(len, prompts)),
            "max_answer": max(map(len, answers)),
            "levels": levels or None,
            "difficulty_edges": list(range(len(levels))) or _edges([problem.difficulty for problem in problems]),
            "difficulty_is": "column" if any("rated" in problem.metadata for problem in problems) else "length",
        }
        return {name: value for name, value in found.items() if getattr(self, name) is None}

    @cached_property
    def symbols(self) -> list[str]:  # type: ignore[override]
        whole = self._cutter.every_token() if self.whole_vocabulary and isinstance(self._cutter, HuggingFace) else []
        return whole or self.vocabulary or []

    @property
    def edges(self) -> list[float]:
        return self.difficulty_edges or [0]

    @property
    def prompt_length(self) -> int:
        return self.max_prompt or MAX_TOKENS

    @property
    def answer_length(self) -> int:
        return self.max_answer or MAX_TOKENS

    def strata(self) -> list[Stratum]:
        if self.levels:  # `all` and `natural` are the names of rows in every table
            labels = [f"“{name}”" if name in ("all", "natural") else name for name in self.levels]
            return [Stratum(label, rank, rank + 1) for rank, label in enumerate(labels)]
        if all(float(edge).is_integer() for edge in self.edges):
            return super().strata()
        return [Stratum(f"[{s.low:g}, {s.high:g})", s.low, s.high) for s in super().strata()]

    # Rows

    def can(self, ability: Literal["generate", "solve", "order"]) -> bool:
        return self.order_column is not None if ability == "order" else super().can(ability)

    def given_problem(self, prompt: str, answer: str, fields: Mapping[str, str]) -> Problem:
        length, units = len(self.prompt_symbols(prompt)), self._cutter.split(answer)
        difficulty, metadata = self._difficulty(fields) or (length, {})
        if self.order_column:
            ranks = re.findall(r"[^\s,;\[\]]+", _cell(fields, self.order_column))
            if len(ranks) != len(units) or not all(re.fullmatch("[0-9]{1,4}", rank) for rank in ranks):
                raise InvalidProblem(
                    f"the order should be {len(units)} whole numbers, one for each token of the answer"
                )
            metadata["order"] = list(map(int, ranks))
        if self.difficulty_is is None and max(length, len(units)) > MAX_TOKENS:
            raise InvalidProblem(f"the row has {max(length, len(units)):,} tokens, beyond the limit of {MAX_TOKENS:,}")
        return Problem(prompt, answer, difficulty, metadata)

    def order(self, problem: Problem) -> list[int]:
        return problem.metadata["order"]

    def verify(self, problem: Problem, answer: str) -> bool:
        """A Hugging Face tokenizer may be unable to write the answer's case or spaces."""
        return answer in (problem.answer, self._cutter.join(self.units(problem)))

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        return (line for line in lines if line.text.strip())

    def parse_record(self, text: str) -> dict[str, str]:
        """Without a header, a line is a prompt, a tab and an answer."""
        if text.count("\t") != 1:
            raise InvalidProblem(f"the file has no header that names its columns. {self.columns_hint()}")
        return dict(zip((self.problem_columns[0], self.answer_columns[0]), text.split("\t"), strict=True))

    def columns_hint(self) -> str:
        return "Call them prompt and answer, or pass their names as --task.problem_column and --task.answer_column"

    # Tokens

    def make_tokenizer(self) -> Tokenizer:
        return self._cutter.with_vocabulary(self.symbols)

    def prompt_symbols(self, prompt: str) -> list[str]:
        return self._cutter.split(prompt)

    def units(self, problem: Problem) -> list[str]:
        return self._cutter.split(problem.answer)

    def check_size(self, prompt: str) -> None:
        self._check(self.prompt_symbols(prompt), "prompt", self.prompt_length)

    def check_answer_size(self, problem: Problem) -> None:
        self._check(self.units(problem), "answer", self.answer_length)

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        gap = [] if self.tokens == "characters" else [Cell(" ")]
        answer = [cell for unit, text in enumerate(units) for cell in (Cell(text, unit), *gap)]
        return Drawing([*([Cell(line)] for line in prompt.split("\n")), answer])

    @cached_property
    def _cutter(self) -> Tokenizer:
        """It has no vocabulary, which is not known until the file has been cut."""
        plain = {"characters": Tokenizer, "words": Words}.get(self.tokens)
        return plain(()) if plain else HuggingFace((), self.tokens)

    def _check(self, tokens: Sequence[str], part: str, room: int) -> None:
        if len(tokens) > room:
            raise InvalidProblem(
                f"the {part} has {len(tokens)} tokens, and the model holds {room}; raise --task.max_{part} in training"
            )
        for token in (token for token in tokens if token not in self._task_tokenizer.ids):
            raise InvalidProblem(
                f"{quote(token)} is not in the training file, so the model has no token for it; "
                "add it there, or to --task.extra_text in training"
            )

    def _difficulty(self, fields: Mapping[str, str]) -> tuple[float, dict[str, Any]] | None:
        if self.difficulty_is == "length" or not (
            self.difficulty_column or self.difficulty_is or "difficulty" in fields
        ):
            return None
        text = _cell(fields, self.difficulty_column or "difficulty").strip()
        if not text:
            raise InvalidProblem("the difficulty is empty")
        if self.levels:
            levels = list(map(_plain, self.levels))
            if _plain(text) not in levels:
                raise InvalidProblem(f"the difficulty {quote(text)} is none of --task.levels: {', '.join(self.levels)}")
            return levels.index(_plain(text)), {"rated": True}
        if re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", text) and math.isfinite(
            number := float(text.replace(",", "."))
        ):
            return int(number) if number.is_integer() else number, {"rated": True}
        if self.difficulty_edges is not None:
            raise InvalidProblem(f"the difficulty {quote(text)} is not a number")
        return 0, {"rated": True, "level": text}


def _name(column: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", column).casefold())


def _cell(fields: Mapping[str, str], column: str) -> str:
    if _name(column) not in fields:
        raise InvalidProblem(f"the row has no column {quote(column)}; it has {quote(', '.join(fields))}")
    return fields[_name(column)]


def _easiest_first(names: list[str]) -> list[str]:
    """By their meaning if all are known words, and otherwise as they first appear."""
    known = set(map(_plain, names)) <= set(_EASY_TO_HARD)
    return sorted(names, key=lambda name: _EASY_TO_HARD.index(_plain(name))) if known else names


def _plain(level: str) -> str:
    """A difficulty's name is no part of the text, so its spellings are one."""
    return unicodedata.normalize("NFKC", level).casefold().replace("_", " ").removesuffix(".")


def _edges(difficulties: Sequence[float]) -> list[float]:
    """One stratum a value, or if there are many, strata of about equal size."""
    values = sorted(set(difficulties))
    if len(values) <= _MOST_STRATA:
        return values
    return sorted(set(np.quantile(difficulties, np.arange(5) / 5, method="higher").tolist()))
