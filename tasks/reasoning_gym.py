"""The generators of the library reasoning-gym, scored by their own scorers."""

import random
import re
import string
from collections.abc import Iterator, Mapping, Set as AbstractSet
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from os.path import commonprefix
from typing import Any, ClassVar

from numpy.random import Generator
from pydantic import TypeAdapter

from mdm import InvalidProblem, Problem, UserError, quote

from .text import Text

_ITEMS = 2**31  # item i is seeded by i, so one data set of this size stands for all
_SAMPLE = 1000  # the items from which the vocabulary, the lengths and the strata are taken
# These work in proportion to their size, or limit it. Each item is the first of a small data set of its own.
_SIZES = {"acre": 5, "gsm_symbolic": 1, "list_functions": 1, "word_ladder": 1}


@dataclass(kw_only=True)
class ReasoningGym(Text):
    """An answer is solved if the generator's scorer gives it 1.0.

    Options:
        dataset: the generator's name, such as `spell_backward`.
        options: its own options, as in --task.options.max_word_len 6.
        difficulty_column: the key of its metadata that is the difficulty. By default it is the first number there
            that the generator lists under `difficulty` and that varies, and without one the prompt's length.
        opening, closing: the words that all its questions share. They are left out of the model's input.
        The other options are those of the task text, and are taken from a sample of the generator.
    """

    dataset: str
    options: dict[str, Any] = field(default_factory=dict)
    opening: str | None = None
    closing: str | None = None

    decided_by_data: ClassVar = (*Text.decided_by_data, "opening", "closing", "difficulty_column")

    def __post_init__(self) -> None:
        super().__post_init__()
        counted = f"its `{self.difficulty_column}`" if self.difficulty_column else "the length of the question"
        vars(self)["description"] = f"Answer reasoning-gym's {self.dataset}. Difficulty is {counted}."

    def options_from_data(self, read: Any) -> Mapping[str, Any]:
        if self.opening is not None and self.closing is not None and self.vocabulary is not None:
            return Text.options_from_data(self, read) if self.shots > len(self.examples or ()) else {}
        entries = [self._entry(index) for index in range(_SAMPLE)]
        questions = [entry["question"] for entry in entries]
        # Whole words, so that tokens are not cut.
        opening = re.sub(r"\S*\Z", "", commonprefix(questions))  # noqa: RUF071
        closing = re.sub(r"\A\S*", "", commonprefix([q[len(opening) :][::-1] for q in questions])[::-1])  # noqa: RUF071
        found: dict[str, Any] = {
            "opening": opening,
            "closing": closing,
            "difficulty_column": self.difficulty_column or _difficulty_key(entries),
        }
        rare = (string.ascii_letters + string.digits) * (self.tokens == "characters")
        fitted = replace(self, **found, extra_text=self.extra_text + rare)
        problems = [fitted._problem(index, entry) for index, entry in enumerate(entries)]
        return found | dict(Text.options_from_data(fitted, lambda *file: read(*file) if file else problems))

    def generate(self, rng: Generator) -> Problem:
        for _ in range(_SAMPLE):
            index = int(rng.integers(_ITEMS))
            problem = self._problem(index, self._entry(index))
            with suppress(InvalidProblem):  # the rare one that is longer than the whole sample, or has a new token
                self.check_size(problem.prompt)
                self.check_answer_size(problem)
                return problem
        raise UserError(f"The problems of {self.dataset} do not fit --task.max_prompt and --task.max_answer.")

    def verify(self, problem: Problem, answer: str) -> bool:
        """A problem from a user's file has no entry, so no scorer ever sees such text: only its own answer is right."""
        if super().verify(problem, answer):
            return True
        if self.answer_pattern or "item" not in problem.metadata or _could_run_code(answer, problem.answer):
            return False
        entry = self._entry(problem.metadata["item"])
        with suppress(Exception):  # a scorer may fail in any way on an answer that it cannot parse
            return entry["question"] == problem.prompt and self._items.score_answer(answer, entry) == 1
        return False

    def canonical(self, prompt: str) -> str:
        """The model does not see the shared words, so a question is the same with them and without."""
        return f"{self.opening or ''}{super().canonical(prompt)}{self.closing or ''}"

    def _without_shared_words(self, prompt: str) -> str:
        return prompt.removeprefix(self.opening or "").removesuffix(self.closing or "")

    def _problem(self, index: int, entry: Mapping[str, Any]) -> Problem:
        key = self.difficulty_column
        difficulty = entry["metadata"].get(key) if key else len(self.prompt_symbols(entry["question"]))
        if not isinstance(difficulty, int | float):
            numbers = [name for name, value in entry["metadata"].items() if isinstance(value, int | float)]
            raise UserError(
                f"--task.difficulty_column {key} is no number in the metadata. These are: {', '.join(numbers)}."
            )
        return Problem(entry["question"], str(entry["answer"]), difficulty, {"item": index})

    def _entry(self, index: int) -> Mapping[str, Any]:
        state = random.getstate()
        random.seed(index)  # some generators draw from Python's global source
        try:
            entry = self._dataset(index)[0] if self.dataset in _SIZES else self._items[index]
        finally:
            random.setstate(state)
        if entry["answer"] is None:
            raise UserError(
                f"The generator {self.dataset} has a scorer but gives no answers, so there is nothing to train on."
            )
        return entry

    @cached_property
    def _items(self) -> Any:
        return self._dataset(seed=0)

    def _dataset(self, seed: int) -> Any:
        try:
            import reasoning_gym
        except ImportError:
            raise UserError("This task needs the extra: pip install '.[reasoning-gym]'") from None
        if self.dataset not in (names := sorted(reasoning_gym.factory.DATASETS)):
            raise UserError(f"reasoning-gym has no generator {quote(self.dataset)}. Choose from: {', '.join(names)}.")
        schema = reasoning_gym.factory.DATASETS[self.dataset][1]
        try:  # a flag's value is text
            typed = {
                k: TypeAdapter(schema.__dataclass_fields__[k].type).validate_python(v) for k, v in self.options.items()
            }
            size = _SIZES.get(self.dataset, _ITEMS)
            return _in_fixed_order(reasoning_gym.create_dataset(self.dataset, **typed | {"seed": seed, "size": size}))
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            known = ", ".join(name for name in schema.__dataclass_fields__ if name not in ("seed", "size"))
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"Bad --task.options for {self.dataset}: {cause}. It takes: {known}.") from None


class _SortedSet(set[str]):
    def __iter__(self) -> Iterator[str]:
        return iter(sorted(super().__iter__()))

    def __sub__(self, other: AbstractSet[Any]) -> "_SortedSet":
        return _SortedSet(super().__sub__(other))


def _in_fixed_order(dataset: Any) -> Any:
    """Some generators choose from sets, whose order differs from one Python process to the next."""
    if isinstance(getattr(dataset, "letters", None), set):
        dataset.letters = _SortedSet(dataset.letters)
    if monomials := getattr(dataset, "_get_monomials", None):
        dataset._get_monomials = lambda rng: sorted(monomials(rng), key=str)
    return dataset


def _difficulty_key(entries: list[Mapping[str, Any]]) -> str | None:
    for key in entries[0]["metadata"].get("difficulty", ()):
        values = [entry["metadata"].get(key) for entry in entries]
        if all(type(value) in (int, float) for value in values) and len(set(values)) > 1:
            return key
    return None


def _could_run_code(answer: str, reference: str) -> bool:
    """Some scorers `eval` the answer, and a stranger's model can write anything.

    A call needs a bracket, and then a name or a string that the reference answer does not have.
    """
    pattern = r"[^\W\d]\w+|[\"']"
    return "(" in answer and not set(re.findall(pattern, answer)) <= set(re.findall(pattern, reference))
