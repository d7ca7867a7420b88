"""The text task."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from os.path import commonprefix
from pathlib import Path
from typing import Any, ClassVar, Literal

from mdm import (
    Cell,
    Drawing,
    Fields,
    InvalidProblem,
    Line,
    Problem,
    Stratum,
    Tokenizer,
    UserError,
    column_name,
    quote,
)

from .columns import ANSWERS, CHATS, PROMPTS, Columns, Template, cell, is_number
from .difficulty import number_in, rank_of, strata_options
from .layout import RotaryTextLayout, TextLayout
from .options import MAX_TOKENS, TextOptions
from .prompts import SEPARATOR, tokens_before_answer
from .tokenizers import HuggingFace, Words
from .values import ignoring_spacing, last_match, mathematics_in, plain_value, without_spacing


@dataclass(kw_only=True)
class Text(TextOptions):
    __doc__ = TextOptions.__doc__

    reads = "exactly"
    chooses_columns = True
    layouts: ClassVar = {"sequence": TextLayout, "rotary": RotaryTextLayout}

    def __post_init__(self) -> None:
        prompt = _template("problem_column", self.problem_column, "prompt_template", self.prompt_template)
        answer = _template("answer_column", self.answer_column, "answer_template", self.answer_template)
        others = (self.difficulty_column or "difficulty", *filter(None, [self.order_column]))
        self._columns = Columns(prompt, answer, others, tuple(self.ignore_columns), self.prompt_style == "chat")
        self._line_format = Template.parse(self.line_format) if self.line_format else None
        counts = "the file's own" if self.difficulty_is == "column" else "the length of the prompt"
        matched = f" Only what {self.answer_pattern} matches last in it must agree." if self.answer_pattern else ""
        if self.tokens not in ("characters", "words"):
            name = Path(self.tokens).name if Path(self.tokens).is_absolute() else self.tokens
            matched += f" An answer is right if {name} cuts it into the same tokens as the file's."
        vars(self).update(
            problem_columns=_header_names(prompt) or PROMPTS,
            answer_columns=_header_names(answer) or ANSWERS,
            description=f"Write the answer that the user's file gives for a prompt.{matched} Difficulty is {counts}.",
        )

    # What the training file decides

    def options_to_export(self, *, test_set: bool, examples: bool) -> Mapping[str, Any]:
        """The words that only held-out rows have keep their places in the vocabulary, under other names."""
        changes: dict[str, Any] = {} if examples else {"examples": None, "examples_file": None}
        if self.held_out_words and not test_set:
            names = {word: f"<withheld {number}>" for number, word in enumerate(self.held_out_words)}
            changes |= {
                "vocabulary": [names.get(word, word) for word in self.symbols],
                "held_out_words": None,
                "extra_text": "",
            }
        return changes

    def options_from_data(self, read: Callable[..., Sequence[Problem]]) -> Mapping[str, Any]:
        if self.examples_file and not self.shots and self.examples is None:
            raise UserError("--task.examples_file needs --task.shots, the number of its rows to show.")
        if self.shots > len(self.examples or ()):
            rows = read(self.examples_file) if self.examples_file else read()
            if len(rows) < self.shots:
                raise UserError(f"--task.shots is {self.shots}, and the file of examples has {len(rows)} rows.")
            examples = [(row.prompt, row.answer) for row in rows[: self.shots]]
            return {"examples": examples, **replace(self, examples=examples).options_from_data(read)}
        room = self.max_prompt or self.max_length
        if None not in (self.vocabulary, room, self.max_answer, self.difficulty_edges, self.difficulty_is):
            return {}
        problems = read()
        prompts = [self.before_answer(problem.prompt) for problem in problems]
        answers = [self.units(problem) for problem in problems]
        used = {token for tokens in (*prompts, *answers, self._cutter.split(self.extra_text)) for token in tokens}
        found = strata_options(problems, self.levels) | {
            "vocabulary": [] if self.whole_vocabulary else sorted(used - {SEPARATOR}),
            "max_prompt": None if self.max_length else max(map(len, prompts)) - 1,
            "max_answer": max(map(len, answers)),
        }
        if self.tokens != "characters" and not self.whole_vocabulary:
            trained = (
                (*self.before_answer(each.prompt), *self.units(each))
                for each in problems
                if "held out" not in each.metadata
            )
            found["held_out_words"] = sorted(used.difference(*trained))
        return {name: value for name, value in found.items() if getattr(self, name) is None}

    @cached_property
    def symbols(self) -> list[str]:  # type: ignore[override]
        if not (self.whole_vocabulary and isinstance(self._cutter, HuggingFace)):
            return self.vocabulary or []
        return list(dict.fromkeys([*self._cutter.every_token(), *self.special_tokens]))

    @property
    def special_tokens(self) -> list[str]:
        """Those of a Hugging Face tokenizer, if prompts are written in its own way."""
        is_own_way = self.prompt_style != "separator"
        return self._cutter.special_tokens if is_own_way and isinstance(self._cutter, HuggingFace) else []

    @property
    def edges(self) -> list[float]:
        return self.difficulty_edges or [0]

    @property
    def prompt_length(self) -> int:
        if self.max_prompt or not (self.max_length and self.max_answer):
            return self.max_prompt or MAX_TOKENS
        if self.max_answer + 1 >= self.max_length:
            raise UserError(
                f"An answer takes {self.max_answer:,} tokens, and the model holds {self.max_length:,} with its prompt. "
                "Lower --task.max_answer."
            )
        return min(self.max_length - self.max_answer - 1, MAX_TOKENS)

    @property
    def answer_length(self) -> int:
        return self.max_answer or MAX_TOKENS

    def strata(self) -> list[Stratum]:
        if self.levels:  # `all` and `natural` are the names of rows in every table
            labels = [f"“{name}”" if name in ("all", "natural") else name for name in self.levels]
            return [Stratum(label, rank, rank + 1, self.ordered is not False) for rank, label in enumerate(labels)]
        if all(float(edge).is_integer() for edge in self.edges):
            return super().strata()
        return [Stratum(f"[{s.low:g}, {s.high:g})", s.low, s.high) for s in super().strata()]

    # Problems

    def can(self, ability: Literal["generate", "solve", "order"]) -> bool:
        return self.order_column is not None if ability == "order" else super().can(ability)

    def given_problem(self, prompt: str, answer: str, fields: Fields) -> Problem:
        length, units = len(self.prompt_symbols(prompt)), self._cutter.split(answer)
        difficulty, metadata = self._difficulty(fields) or (length, {})
        if self.order_column:
            ranks = re.findall(r"[^\s,;\[\]]+", cell(fields, self.order_column))
            if len(ranks) != len(units) or not all(re.fullmatch("[0-9]{1,4}", rank) for rank in ranks):
                raise InvalidProblem(
                    f"the order should be {len(units)} whole numbers, one for each token of the answer"
                )
            metadata["order"] = list(map(int, ranks))
        if self.difficulty_is is None and max(length, len(units)) > MAX_TOKENS:
            raise InvalidProblem(f"the row has {max(length, len(units)):,} tokens, beyond the limit of {MAX_TOKENS:,}")
        if self.answer_pattern and len(answer.split()) > 1 and last_match(self.answer_pattern, answer) is None:
            raise InvalidProblem(
                f"--task.answer_pattern finds nothing in the answer {quote(answer)}; "
                "--task.answer_template can put the pattern's words round it"
            )
        return Problem(prompt, answer, difficulty, metadata)

    def canonical(self, prompt: str) -> str:
        """What the prompt's tokens spell. A Hugging Face tokenizer may drop case, accents or spaces."""
        return self._cutter.join(self.prompt_symbols(prompt))

    def order(self, problem: Problem) -> list[int]:
        return problem.metadata["order"]

    def verify(self, problem: Problem, answer: str) -> bool:
        reference = self._cutter.join(self.units(problem))  # a tokenizer may be unable to write its case or spaces
        if answer in (problem.answer, reference):
            return True
        wanted = self._value_of(reference, is_reference=True)
        return wanted is not None and wanted == self.final_value(answer)

    def final_value(self, answer: str) -> Hashable | None:
        for stop in self._stops:
            answer = answer.lstrip("\n").partition(stop)[0]
        return self._value_of(answer)

    def _value_of(self, text: str, *, is_reference: bool = False) -> Hashable | None:
        """A reference of one word may stand without the pattern round it."""
        pattern = self.answer_pattern
        if not (pattern or self.scoring == "math"):
            return text
        if self._changes_spacing:
            text, pattern = without_spacing(text), pattern and ignoring_spacing(pattern)
        found = last_match(pattern, text) if pattern else text
        if found is None and not (is_reference and len(text.split()) == 1):
            return None
        value_of = plain_value if self.scoring == "exact" else mathematics_in
        return value_of(found or text)

    @cached_property
    def _changes_spacing(self) -> bool:
        return isinstance(self._cutter, HuggingFace) and self._cutter.join(self._cutter.theirs.tokenize("a#a")) != "a#a"

    @cached_property
    def _stops(self) -> Sequence[str]:
        """By default a reply ends where the next example would begin, unless the examples' own answers go on there."""
        if self.stop is not None or not self._shown or self.prompt_style == "chat":
            return self.stop or ()
        prompts, answers = zip(*self._shown, strict=True)
        opening = commonprefix(prompts)  # noqa: RUF071
        label = self.answer_pattern and re.match(r"\w+:", opening)  # after `Question:`, replies may have paragraphs
        stops = [f"\n{label[0]}"] if label else ["\n\n", f"\n\n{opening}"]
        return [stop for stop in stops if not any(stop in answer for answer in answers)]

    # Files

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        filled = (line for line in lines if line.text.strip())
        for number, text in filled:
            yield Line(number, "\n".join([text, *(line.text for line in islice(filled, self._further_lines))]))

    def is_record(self, first_line: str) -> bool:
        if self._line_format is None or (first_line.startswith('{"') and first_line.endswith("}")):
            return False
        return self._further_lines > 0 or self._line_format.fits(first_line)

    @property
    def _further_lines(self) -> int:
        """Of a row of plain text, after its first."""
        return "".join(self._line_format.literals).count("\n") if self._line_format else 0

    def parse_record(self, text: str) -> dict[str, str]:
        if self._line_format is None:
            return self._columns.cells_of(text)
        if not self._line_format.fits(text):
            raise InvalidProblem(f"{quote(text)} does not have the --task.line_format")
        return self._line_format.cut(text)

    def is_header(self, names: Sequence[str]) -> bool:
        """It takes a name of each kind, since `input` or `label` alone may be a word in a file without a header."""
        answers = (*self.answer_columns, *CHATS)
        return any(name in self.problem_columns for name in names) and any(name in answers for name in names)

    def prompt_from(self, fields: Fields) -> str | None:
        return self._columns.prompt_of(fields)

    def answer_from(self, fields: Fields) -> str | None:
        if (answer := self._columns.answer_of(fields)) is None:
            raise InvalidProblem(
                f"the row has no answer under {' or '.join(ANSWERS)}; choose one of {quote(', '.join(fields), 200)} "
                "with --task.answer_column"
            )
        if not answer.strip() and any(fields[name].strip() for name in ANSWERS if name in fields):
            raise InvalidProblem("the answer is empty, and another column has one; choose it with --task.answer_column")
        return answer

    def columns_hint(self) -> str:
        return "Choose the columns with --task.problem_column and --task.answer_column, or with --task.prompt_template"

    def describe_columns(self, names: Sequence[str]) -> str:
        (prompt, answer), left_out = self._columns.among(names), self._columns.left_out(names)
        kind = "there is no header; " if names[0] == "1" else ""
        rest = f"; left out: {quote(', '.join(left_out), 200)}" if left_out else ""
        return f"{kind}the prompt is from column {' + '.join(prompt)}, and the answer from {' + '.join(answer)}{rest}"

    def doubtful_columns(self, names: Sequence[str]) -> Mapping[str, str | None]:
        return self._columns.doubtful(names)

    # Tokens

    def make_tokenizer(self) -> Tokenizer:
        return self._cutter.with_vocabulary(self.symbols)

    def prompt_symbols(self, prompt: str) -> list[str]:
        return self._cutter.split(self._without_shared_words(prompt))

    def before_answer(self, prompt: str) -> list[str]:
        """All the tokens that the model is shown."""
        examples = [each for each in self._shown if self.canonical(each[0]) != self.canonical(prompt)]
        return tokens_before_answer(self._cutter, self.prompt_style, examples, self._without_shared_words(prompt))

    def always_shown(self) -> list[Problem]:
        return [Problem(prompt, answer, 0) for prompt, answer in self._shown]

    @property
    def _shown(self) -> list[tuple[str, str]]:
        return (self.examples or [])[: self.shots]

    def _without_shared_words(self, prompt: str) -> str:
        return prompt

    def units(self, problem: Problem) -> list[str]:
        return self._cutter.split(problem.answer)

    def check_size(self, prompt: str) -> None:
        self._check(self.before_answer(prompt)[:-1], "prompt", self.prompt_length)

    def check_answer_size(self, problem: Problem) -> None:
        self._check(self.units(problem), "answer", MAX_TOKENS if self.cut_references else self.answer_length)

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        gap = [] if self.tokens == "characters" else [Cell(" ")]
        answer = [each for unit, text in enumerate(units) for each in (Cell(text, unit), *gap)]
        return Drawing([*([Cell(line)] for line in prompt.split("\n")), answer])

    @cached_property
    def _cutter(self) -> Tokenizer:
        """It has no vocabulary, which is not known until the file has been cut."""
        plain = {"characters": Tokenizer, "words": Words}.get(self.tokens)
        return plain(()) if plain else HuggingFace(self.tokens, self.revision)

    def _check(self, tokens: Sequence[str], part: str, room: int) -> None:
        if len(tokens) > room:
            is_models_limit = part == "prompt" and room + 1 + self.answer_length == self.max_length
            remedy = "lower --task.max_answer" if is_models_limit else f"raise --task.max_{part} in training"
            raise InvalidProblem(f"the {part} has {len(tokens)} tokens, and the model holds {room}; {remedy}")
        for token in (token for token in tokens if token not in self._task_tokenizer.ids):
            raise InvalidProblem(
                f"{quote(token)} is not in the training file, so the model has no token for it; "
                "add it there, or to --task.extra_text in training"
            )

    def _difficulty(self, fields: Fields) -> tuple[float, dict[str, Any]] | None:
        if self.difficulty_is == "length" or not (
            self.difficulty_column or self.difficulty_is or "difficulty" in fields
        ):
            return None
        text = cell(fields, self.difficulty_column or "difficulty").strip()
        if not text:
            raise InvalidProblem("the difficulty is empty")
        if self.levels:
            return rank_of(text, self.levels), {"rated": True}
        if (number := number_in(text)) is not None:
            return number, {"rated": True} | ({"number": text} if self.difficulty_edges is None else {})
        if self.difficulty_edges is not None:
            raise InvalidProblem(f"the difficulty {quote(text)} is not a number")
        return 0, {"rated": True, "level": text}


def _template(column_flag: str, column: str | None, template_flag: str, template: str | None) -> Template | None:
    if column and template:
        raise UserError(f"--task.{column_flag} and --task.{template_flag} set the same thing. Leave one out.")
    if column:
        return Template(literals=("", ""), columns=(column,))
    return Template.parse(template) if template else None


def _header_names(template: Template | None) -> list[str]:
    """The names by which a header would show these columns. `a.b` may be one column, or a value inside `a`."""
    names = (name for column in (template.columns if template else ()) for name in (column, column.partition(".")[0]))
    return [column_name(name) for name in names if not is_number(name.partition(".")[0])]
