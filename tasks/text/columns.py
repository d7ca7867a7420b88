"""Which columns of a row make the prompt and the answer, and the text that they give.

A list or an object comes as JSON, whether the file nests it or holds it in a cell.
"""

import csv
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from mdm import Fields, InvalidProblem, column_name, quote

CHATS = ("messages", "conversations", "conversation")
_WHOLE_PROMPTS = ("problem", "question", "prompt", "query", *CHATS)  # of two such, either could be the prompt
_OPTIONS = ("options", "choices")
# In the order in which they are joined.
_PARTS = (
    *("system", "instruction", "context", "passage", "paragraph", "article", "story", "body", "premise", "hypothesis"),
    *("sentence", *_WHOLE_PROMPTS, "input", *_OPTIONS),
)
PROMPTS = ("prompt", *_PARTS, "text", "source")
ANSWERS = ("answer", "solution", "output", "target", "completion", "response", "label")
_REPLIES = {*ANSWERS} - {"target", "label"}  # those two may also be given with a problem
# The kinds of column that are known to be no part of a problem.
_BOOKKEEPING = re.compile(
    r"|(?!.*grid)\w*(id|idx|index)|no|unnamed\d+|split|(data)?(source|set)(dataset)?|src|origin|url|licen[cs]e|year"
    r"|difficulty|level|rating|stratum|meta(data)?|extrainfo"
    r"|solutions?|rationale|explanation|reasoning|cot|steps|equations?|working|rejected"
)
_SUBJECTS = re.compile(
    r"(sub)?(subject|category|topic|field)|(question|problem|answer)?type|kind|domain|ability|tags?|lang(uage)?"
)
_OPTION = re.compile(
    r"(?:choice|option|opt|op|ending|answer|sol)?([a-j])|(?:choice|option|opt|op|ending|answer|sol)(\d\d?)"
)
# In a line of names: a list of options, or three columns that are told apart by a last letter or digit.
_SOME_OPTIONS = re.compile(r"options|choices|endings|\b(\w*)\w \1\w \1\w\b")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


@dataclass(frozen=True)
class Template:
    """Text with `{column}` in it. There is one literal more than there are columns."""

    literals: tuple[str, ...]
    columns: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        r"""`\n`, `\t`, `\\`, `{{` and `}}` each stand for one character."""
        escapes = {r"\n": "\n", r"\t": "\t", "\\\\": "\\", "{{": "{", "}}": "}"}
        literals, columns = [""], []
        for match in re.finditer(r"\\[nt\\]|\{\{|\}\}|\{([^{}]+)\}|.", text, re.DOTALL):
            if match[1]:
                columns.append(match[1])
                literals.append("")
            else:
                literals[-1] += escapes.get(match[0], match[0])
        if not columns:
            raise ValueError("Input should name a column, as in {question}")
        return cls(tuple(literals), tuple(columns))

    def fill(self, values: Sequence[str]) -> str:
        return "".join(literal + value for literal, value in zip(self.literals, [*values, ""], strict=True))

    def fits(self, line: str) -> bool:
        """Whether some values would fill it to this line."""
        if not line.startswith(self.literals[0]):
            return False
        rest = line.removeprefix(self.literals[0])
        for separator in self.literals[1:-1]:
            _, found, rest = rest.partition(separator)
            if not found:
                return False
        return rest.endswith(self.literals[-1])

    def cut(self, line: str) -> dict[str, str]:
        """Those values, of a line that fits."""
        opening, *separators, closing = self.literals
        inside = line.removeprefix(opening).removesuffix(closing)
        from_left, from_right = [inside], [inside]
        for separator in separators:
            from_left[-1:] = from_left[-1].split(separator, 1)
        for separator in reversed(separators):
            from_right[:1] = from_right[0].rsplit(separator, 1)
        if from_left != from_right:
            raise InvalidProblem("the line fits --task.line_format in more than one way")
        return dict(zip(map(column_name, self.columns), from_left, strict=True))


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns. Where there is none, the usual names decide."""

    prompt: Template | None
    answer: Template | None
    others: tuple[str, ...]  # of the difficulty and the order
    ignored: tuple[str, ...]
    keeps_roles: bool

    @property
    def named(self) -> list[str]:
        return [column for each in (self.prompt, self.answer) if each for column in each.columns]

    def among(self, names: Collection[str]) -> tuple[Sequence[str], Sequence[str]]:
        """The columns of the prompt and those of the answer, for a row with these."""
        return _choose(self, tuple(names))

    def left_out(self, names: Sequence[str]) -> list[str]:
        prompt, answer = self.among(names)
        used = _fields_behind(names, [*prompt, *answer, *self.others])
        return [name for name in names if name not in used]

    def doubtful(self, names: Sequence[str]) -> dict[str, str | None]:
        """See `Task.doubtful_columns`. A template accounts for the others, and one named column for all but options."""
        ignored = _REPLIES.union(map(column_name, self.ignored))
        inputs = ("source", "src") if {"target", "tgt"} & {*names} else ()  # and not where the problem came from
        left = [n for n in self.left_out(names) if n not in ignored and (n in inputs or not _BOOKKEEPING.fullmatch(n))]
        unknown = [name for name in left if not (_SUBJECTS.fullmatch(name) or "*" in self.ignored)]
        template = r"\n".join(f"{{{name}}}" for name in (*self.among(names)[0], *unknown))
        remedy = (
            f"may be part of the problem. To use it, pass --task.prompt_template '{template}'; to leave it out, "
            f"--task.ignore_columns {' '.join(unknown)}; and if it is the answer, --task.answer_column"
        )
        if self.prompt and (any(self.prompt.literals) or not _SOME_OPTIONS.search(" ".join(unknown))):
            return {}
        return {name: remedy if name in unknown else None for name in left}

    def prompt_of(self, fields: Fields) -> str | None:
        """A chat that is more than one turn of the user's stays a JSON list of messages, if it `keeps_roles`."""
        columns = self.among(fields)[0]
        if not columns:
            return None
        texts = {column: _prompt_text(fields, column) for column in columns}
        if self.keeps_roles and not (self.prompt and any(self.prompt.literals)):
            system = [{"role": "system", "content": text} for text in [texts.pop("system", "")] if text]
            turns = _turns(fields, *texts) if len(texts) == 1 else []
            turns = system + (turns or [{"role": "user", "content": _joined(texts)}])
            return json.dumps(turns, ensure_ascii=False) if len(turns) > 1 else turns[0]["content"]
        return self.prompt.fill([texts[column] for column in columns]) if self.prompt else _joined(texts)

    def answer_of(self, fields: Fields) -> str | None:
        prompt_columns, columns = self.among(fields)
        if not columns:
            return None
        texts = [_answer_text(fields, column) for column in columns]
        if self.answer:
            return self.answer.fill(texts) if any(texts) else ""
        for chat in (name for name in prompt_columns if name in CHATS and messages_in(fields[name])):
            if _answer_text(fields, chat) not in ("", texts[0]):
                raise InvalidProblem(
                    f"both {columns[0]} and the last of {chat} could be the answer; choose with --task.answer_column"
                )
        return texts[0]

    def cells_of(self, line: str) -> dict[str, str]:
        """A line of a file without a header, by the columns' numbers. Commas part it only if numbers were asked for."""
        by_number = any(map(is_number, self.named))
        try:
            cells = line.split("\t") if "\t" in line or not by_number else next(csv.reader([line], strict=True))
        except csv.Error:
            raise InvalidProblem("a quotation mark is not closed properly") from None
        if len(cells) == 2 or by_number:
            return {str(number): text for number, text in enumerate(cells, 1)}
        raise InvalidProblem(
            "the file has no header that names its columns, and the line is not a prompt, a tab and an answer. "
            "Call the columns prompt and answer, or pass their names or their numbers from 1 as "
            "--task.problem_column and --task.answer_column, or describe the line with --task.line_format"
        )


@lru_cache(maxsize=16)  # every row asks again
def _choose(choice: Columns, names: tuple[str, ...]) -> tuple[Sequence[str], Sequence[str]]:
    is_single = all(len(each.columns) == 1 for each in (choice.prompt, choice.answer) if each)
    if names == ("1", "2") and is_single and not any(map(is_number, choice.named)):
        return ["1"], ["2"]
    taken = _fields_behind(names, [*choice.named, *choice.others, *choice.ignored]) - set(CHATS)
    prompt, answer = _usual_columns([name for name in names if name not in taken])
    options = [name for name in names if name not in taken and _OPTION.fullmatch(name)]
    # Options begin with the first. `answer2` and `answer3` beside `answer` are more likely further answers.
    if prompt and len(options) > 1 and min(options)[-1] in "a01" and "*" not in choice.ignored:
        prompt = [*prompt, *options]
    return choice.prompt.columns if choice.prompt else prompt, choice.answer.columns if choice.answer else answer


def _fields_behind(names: Sequence[str], columns: Sequence[str]) -> set[str]:
    return {found[0] for column in columns if (found := _find(names, column))}


def _usual_columns(names: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The columns of the prompt, and that of the answer, if no flag names them."""
    answer = [name for name in (*ANSWERS, *CHATS) if name in names][:1]
    parts = [name for name in _PARTS if name in names]
    has_prompt = any(name not in ("system", "context", *_OPTIONS) for name in parts)
    # `source` is as often the name of a data set, and beside other parts `text` is often all of them with the answer.
    lesser = [name for name in (("source", "text") if answer == ["target"] else ("text", "source")) if name in names]
    if lesser and not has_prompt:
        parts.insert(sum(name not in _OPTIONS for name in parts), lesser[0])
    return parts, answer


def _joined(texts: dict[str, str]) -> str:
    rivals = [name for name, text in texts.items() if name in _WHOLE_PROMPTS and text]
    for other in rivals[1:]:
        if texts.pop(other) != texts[rivals[0]]:
            raise InvalidProblem(
                f"both {rivals[0]} and {other} could be the prompt; choose one with --task.problem_column, "
                "or join them with --task.prompt_template"
            )
    labels = {name: f"{match[match.lastindex or 0].upper()}. " for name in texts if (match := _OPTION.fullmatch(name))}
    return "\n".join(labels.get(name, "") + text for name, text in texts.items() if text.strip())


def _find(names: Collection[str], column: str) -> tuple[str, Sequence[str]] | None:
    """The field that a name, a number from 1 or `a.b` means, and the keys that lead on into its value."""
    root, *keys = column.split(".")
    for name, inner in ((column, []), (root, keys)):
        if column_name(name) in names:
            return column_name(name), inner
        if is_number(name) and 0 < int(name) <= len(names):
            return list(names)[int(name) - 1], inner
    return None


def is_number(column: str) -> bool:
    return re.fullmatch("[0-9]{1,6}", column) is not None


def cell(fields: Fields, column: str) -> str:
    if (found := _find(fields, column)) is None:
        raise InvalidProblem(f"the row has no column {quote(column)}; it has {quote(', '.join(fields))}")
    name, keys = found
    if not keys:
        return fields[name]
    value = _inside(_parsed(fields[name], parse_int=str, parse_float=str), keys, column)  # a number stays as written
    if isinstance(value, list | dict):
        return json.dumps(_inside(_parsed(fields[name]), keys, column), ensure_ascii=False, separators=(",", ":"))
    return "" if value is None else str(value)


def _turns(fields: Fields, column: str) -> list[dict[str, str]]:
    """The messages of a prompt. The reply that ends a whole conversation is its answer."""
    messages, is_whole = messages_in(cell(fields, column)), column_name(column.rpartition(".")[2]) in CHATS
    return messages[:-1] if messages and is_whole and messages[-1]["role"] == "assistant" else messages


def _prompt_text(fields: Fields, column: str) -> str:
    """Chat messages and options have a line each."""
    text, name = cell(fields, column), column_name(column.rpartition(".")[2])
    if messages_in(text):
        return "\n".join(turn["content"] for turn in _turns(fields, column))
    options = _parsed(text, parse_int=str, parse_float=str) if name in _OPTIONS else None
    return "\n".join(options) if isinstance(options, list) and all(isinstance(each, str) for each in options) else text


def _answer_text(fields: Fields, column: str) -> str:
    """Of messages it is the last reply, and of a list of one text, that text."""
    text = cell(fields, column)
    if messages := messages_in(text):
        return messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
    match _parsed(text):
        case [str(only)]:
            return only
    return "" if column in CHATS else text


def _parsed(text: str, **options: Any) -> Any:
    """None unless it is a JSON list or object."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, **options) if text.startswith(("[", "{")) else None
    return None


def _inside(value: Any, keys: Sequence[str], column: str) -> Any:
    for key in keys:
        members = dict(enumerate(value, 1)) if isinstance(value, list) else value if isinstance(value, dict) else {}
        by_name = {column_name(str(name)): member for name, member in members.items()}
        if column_name(key) not in by_name:
            raise InvalidProblem(f"the row has nothing under {quote(column)}")
        value = by_name[column_name(key)]
    return value


def messages_in(text: str) -> list[dict[str, str]]:
    """The `role` and the `content` of each chat message in a cell. There are none if this is no chat."""
    value = _parsed(text, parse_int=str, parse_float=str)
    items = value if isinstance(value, list) else [value]
    for role, content in (("role", "content"), ("from", "value")):  # OpenAI's keys, and ShareGPT's
        if all(isinstance(each, dict) and {role, content} <= each.keys() for each in items):
            return [
                {"role": _ROLES.get(name := str(each[role]).lower(), name), "content": _content(each[content])}
                for each in items
            ]
    return []


def _content(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise InvalidProblem("a chat message holds something other than text")
    return "\n".join(map(str, texts))
