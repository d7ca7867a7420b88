"""The options of the text task, and how they change for an evaluation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, PositiveInt

from mdm import Task, UserError

from .columns import Template
from .prompts import Style

MAX_TOKENS = 16_384  # of a prompt, or of an answer

Length = Annotated[int, Field(gt=0, le=MAX_TOKENS)]


def _found_from_anywhere(tokens: str) -> str:
    is_folder = tokens not in ("characters", "words") and Path(tokens).is_dir()
    return str(Path(tokens).resolve()) if is_folder else tokens


def _valid_template(text: str) -> str:
    Template.parse(text)
    return text


def _valid_line_format(text: str) -> str:
    if not all(Template.parse(text).literals[1:-1]):
        raise ValueError("Input should have some text between every two columns")
    return text


def _valid_pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"Input should be a regular expression, but: {error}") from None
    if groups > 1:
        raise ValueError("Input should have one group at most; write the others as (?:...)")
    return text


@dataclass(kw_only=True)
class TextOptions(Task):
    """Prompts and answers from --data.train_file, exactly as they are written. Only the file's answer is right.

    Options:
        problem_column, answer_column: a name, `a.b` for a nested value, or a number from 1. By default the prompt
            joins `instruction`, `context`, `question`, `input`, ... and the answer is `answer`, `output`, ...
        prompt_template, answer_template: in their place, text with columns in it, such as `{title}: {body}`.
        ignore_columns: those that are no part of the problem. A file with a column of an unknown kind needs this.
        line_format: what a row of plain text looks like, such as `IN: {prompt} OUT: {answer}`. It may span lines.
        answer_pattern: a regular expression. An answer is right if the group of its last match is the reference's.
        scoring: `exact` compares text, and with a pattern numbers. `math` compares mathematics, through math-verify.
        stop: a reply ends at the first of these texts. By default, where the next few-shot example would begin.
        difficulty_column: numbers, names such as `easy`, or groups with no order, such as subjects. By default a
            column called `difficulty`, and without one the prompt's length.
        order_column: the oracle's rank of each token of the answer, such as `2 1 0`.
        tokens: `characters`, `words`, or the name or folder of a Hugging Face tokenizer.
        revision: of that tokenizer on the Hub.
        prompt_style: the prompt is followed by a `separator` token; or is `plain` text with a line feed; or is the
            user's turn in the tokenizer's `chat` template; or is `raw`, with nothing added.
        shots, examples_file: so many solved examples go before each prompt: the first rows of that file, or of the
            training file. `examples` keeps them with the run. None is shown before its own prompt.
        max_length: the positions that a pretrained model holds. Prompts may take all that the answer leaves.
        cut_references: accept a row whose answer is longer than `max_answer`. It is for scoring by `answer_pattern`.
        whole_vocabulary: take all of that tokenizer's tokens, and not only those that the file uses.
        extra_text: text whose tokens join the vocabulary, for test files that have more than the training file.
        vocabulary, max_prompt, max_answer, levels, ordered, difficulty_edges, difficulty_is, held_out_words: these are
            taken from the training file unless they are given, and stay with the run. `levels` names the
            difficulties, easiest first unless `ordered` is false. An export leaves out the `held_out_words`.
    """

    problem_column: str | None = None
    answer_column: str | None = None
    prompt_template: Annotated[str, AfterValidator(_valid_template)] | None = None
    answer_template: Annotated[str, AfterValidator(_valid_template)] | None = None
    ignore_columns: list[str] = field(default_factory=list)
    line_format: Annotated[str, AfterValidator(_valid_line_format)] | None = None
    answer_pattern: Annotated[str, AfterValidator(_valid_pattern)] | None = None
    scoring: Literal["exact", "math"] = "exact"
    stop: list[Annotated[str, Field(min_length=1)]] | None = None
    difficulty_column: str | None = None
    order_column: str | None = None
    tokens: Annotated[str, AfterValidator(_found_from_anywhere)] = "characters"
    revision: str | None = None
    prompt_style: Style = "separator"
    shots: Annotated[int, Field(ge=0, le=1000)] = 0
    examples_file: str | None = None
    examples: list[tuple[str, str]] | None = None
    max_length: PositiveInt | None = None
    cut_references: bool = False
    whole_vocabulary: bool = False
    extra_text: str = ""
    vocabulary: list[str] | None = None
    max_prompt: Length | None = None
    max_answer: Length | None = None
    levels: list[str] | None = None
    ordered: bool | None = None
    held_out_words: list[str] | None = None
    difficulty_edges: list[float] | None = None
    difficulty_is: Literal["length", "column"] | None = None

    decided_by_data: ClassVar[Sequence[str]] = (
        "examples",
        "vocabulary",
        "max_prompt",
        "max_answer",
        "levels",
        "ordered",
        "held_out_words",
        "difficulty_edges",
        "difficulty_is",
    )
    private_options: ClassVar[Sequence[str]] = ("examples", "vocabulary", "extra_text", "held_out_words")

    @classmethod
    def hub_models(cls, options: Mapping[str, Any]) -> Mapping[str, str]:
        return {} if options["tokens"] in ("characters", "words") else {"tokens": options["tokens"]}

    @classmethod
    def options_to_evaluate(cls, options: Mapping[str, Any], trained: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """Where only a final answer is scored, a reference of any length will do. Examples follow their file."""
        has_final_value = options.get("answer_pattern") or options.get("scoring") == "math"
        changes: dict[str, Any] = {"cut_references": True} if has_final_value else {}
        before = trained or {}
        has_examples = options.get("examples") and options["examples_file"] == before.get("examples_file")
        if options.get("ignore_columns") == ["*"]:  # as an earlier release read the run's own file
            changes["ignore_columns"] = []
        if options.get("shots") and not has_examples:
            if not options["examples_file"] and (trained is None or trained["shots"]):
                raise UserError("--task.shots needs --task.examples_file, since this model has no examples with it.")
            changes["examples"] = None
        elif options.get("shots") != before.get("shots"):
            changes["shots"] = options["shots"]
        return changes
