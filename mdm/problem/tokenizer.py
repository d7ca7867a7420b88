"""The `Tokenizer`: from text to token ids, and back. It knows nothing of positions."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

from mdm.system import InvalidProblem, quote

MASK = "<mask>"


class Tokenizer:
    """Cuts text into characters. Override `split` and `join` for other tokens.

    Ids follow the order of the vocabulary, and the mask token comes last. A checkpoint stores that
    list, and is refused by a tokenizer with another one.
    """

    def __init__(self, vocabulary: Iterable[str]) -> None:
        self._set_vocabulary(vocabulary)

    def split(self, text: str) -> list[str]:
        """The tokens of a text."""
        return list(text)

    def join(self, tokens: Sequence[str]) -> str:
        """The text that some tokens spell: the inverse of `split`."""
        return "".join(tokens)

    def spell(self, unit: str) -> list[str]:
        """The tokens of one unit of an answer. Override it if a token, cut again, would not stay whole."""
        return self.split(unit)

    def encode(self, text: str) -> list[int]:
        return self.ids_of(self.split(text))

    def decode(self, ids: Iterable[int]) -> str:
        return self.join(self.tokens_of(ids))

    def ids_of(self, tokens: Iterable[str]) -> list[int]:
        """Raises `InvalidProblem` for a token that is not in the vocabulary."""
        ids = self.ids
        try:
            return [ids[token] for token in tokens]
        except KeyError as error:
            raise InvalidProblem(f"{quote(error.args[0])} is not in the model's vocabulary") from None

    def tokens_of(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids]

    def with_vocabulary(self, vocabulary: Iterable[str]) -> Self:
        """A tokenizer that cuts text in the same way, and numbers these tokens."""
        other = copy(self)
        other._set_vocabulary(vocabulary)
        return other

    def _set_vocabulary(self, vocabulary: Iterable[str]) -> None:
        self.tokens = [*vocabulary, MASK]
        self.ids = {token: index for index, token in enumerate(self.tokens)}
