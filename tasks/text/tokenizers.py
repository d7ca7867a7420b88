"""The ways to cut a user's text into tokens, beside characters."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from mdm import InvalidProblem, Tokenizer, UserError, quote, trusts_remote_code

_LOOKS_SPECIAL = r"\\*<(mask|end|sep|pad\d+)>"


class Words(Tokenizer):
    """A token is a word. One space between two words is implied; any other white space is a token of its own."""

    def split(self, text: str) -> list[str]:
        return [_escaped(token) for token in re.findall(r"\S+|^\s+|\s+\Z|\s{2,}|[^\S ]", text)]

    def join(self, tokens: Sequence[str]) -> str:
        before = zip([" ", *tokens], tokens, strict=False)
        return "".join(" " * (not (last.isspace() or token.isspace())) + _unescaped(token) for last, token in before)

    def spell(self, unit: str) -> list[str]:
        return [unit]


class HuggingFace(Tokenizer):
    """The tokens of a Hugging Face tokenizer. Its special ones are never read out of the text."""

    def __init__(self, vocabulary: Iterable[str], name: str) -> None:
        super().__init__(vocabulary)
        self.name = name

    def split(self, text: str) -> list[str]:
        theirs = load_tokenizer(self.name)
        tokens = theirs.tokenize(text, split_special_tokens=True)
        if theirs.unk_token in tokens:
            unknown = next((symbol for symbol in text if theirs.unk_token in theirs.tokenize(symbol)), text)
            raise InvalidProblem(
                f"the tokenizer {self.name} has no token for {quote(unknown)}; choose another --task.tokens"
            )
        return list(map(_escaped, tokens))

    def join(self, tokens: Sequence[str]) -> str:
        return load_tokenizer(self.name).convert_tokens_to_string(list(map(_unescaped, tokens))) if tokens else ""

    def spell(self, unit: str) -> list[str]:
        return [unit]

    def every_token(self) -> list[str]:
        theirs = load_tokenizer(self.name)
        ids, special = theirs.get_vocab(), set(theirs.all_special_tokens)
        return [_escaped(token) for token in sorted(ids, key=ids.get) if token not in special]


@cache
def load_tokenizer(name: str) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise UserError(f"--task.tokens {name} needs the extra: pip install '.[transformers]'") from None
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=trusts_remote_code())
    except Exception as error:  # the hub, the file system and each format raise their own
        cause = " ".join(str(error).split())[:300]
        if "trust_remote_code" in str(error):
            cause = "it needs code from its repository, which runs only with --trust-remote-code."
        raise UserError(
            f"--task.tokens is characters, words or a Hugging Face tokenizer, "
            f"and {quote(name, 200)} cannot be loaded: {cause}"
        ) from None


def _escaped(token: str) -> str:
    """A user's word `<mask>` must not become the mask token."""
    return f"\\{token}" if re.fullmatch(_LOOKS_SPECIAL, token) else token


def _unescaped(token: str) -> str:
    return token.removeprefix("\\") if re.fullmatch(_LOOKS_SPECIAL, token) else token
