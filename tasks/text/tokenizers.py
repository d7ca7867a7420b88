"""The ways to cut a user's text into tokens, beside characters."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from mdm import InvalidProblem, Tokenizer, UserError, quote, tokenizer_of

_LOOKS_SPECIAL = r"\\*<(mask|end|sep|pad\d+)>"


class Words(Tokenizer):
    """A token is a word. One space between two words is implied; any other white space is a token of its own."""

    def split(self, text: str) -> list[str]:
        return [_escaped(token) for token in re.findall(r"\S+|^\s+|\s+\Z|\s{2,}|[^\S ]", text)]

    def join(self, tokens: Sequence[str]) -> str:
        pieces = []
        for last, token in pairwise([" ", *tokens]):
            if not (last.isspace() or token.isspace()):
                pieces.append(" ")
            pieces.append(_unescaped(token))
        return "".join(pieces)

    def spell(self, unit: str) -> list[str]:
        return [unit]


class HuggingFace(Tokenizer):
    """The tokens of a Hugging Face tokenizer. Its special ones are never read out of the text."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(())  # its vocabulary comes later
        self.name, self.revision = name, revision

    @cached_property
    def theirs(self) -> Any:
        return tokenizer_of(self.name, self.revision)

    def split(self, text: str) -> list[str]:
        return self._known(self.theirs.tokenize(text, split_special_tokens=True), text)

    def join(self, tokens: Sequence[str]) -> str:
        return self.theirs.convert_tokens_to_string(list(map(_unescaped, tokens))) if tokens else ""

    def spell(self, unit: str) -> list[str]:
        return [unit]

    def chat(self, messages: list[dict[str, str]]) -> list[str]:
        """Its chat template round the messages, up to where the next reply begins."""
        if not self.theirs.chat_template:
            raise UserError(f"The tokenizer {self.name} has no chat template. Use --task.prompt_style plain.")
        said = "\n".join(message["content"] for message in messages)
        for token in (token for token in self.special_tokens if _unescaped(token) in said):
            raise InvalidProblem(f"the text holds {quote(token)}, which in a chat is a special token of {self.name}")
        text = self.theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return self._known(self.theirs.tokenize(text), said)

    def opening(self) -> list[str]:
        """The token that it puts before any text, if there is one."""
        first = self.theirs.convert_ids_to_tokens(self.theirs.encode("a"))[0]
        return [first] if first == self.theirs.bos_token else []

    @cached_property
    def special_tokens(self) -> list[str]:
        added = (token.content for token in self.theirs.added_tokens_decoder.values() if token.special)
        return sorted(map(_escaped, {*self.theirs.all_special_tokens, *added}))

    def every_token(self) -> list[str]:
        ids, special = self.theirs.get_vocab(), set(self.theirs.all_special_tokens)
        return [_escaped(token) for token in sorted(ids, key=ids.get) if token not in special]

    def _known(self, tokens: list[str], text: str) -> list[str]:
        theirs = self.theirs
        if theirs.unk_token in tokens and theirs.unk_token not in (theirs.bos_token, theirs.eos_token):
            unknown = next((symbol for symbol in text if theirs.unk_token in theirs.tokenize(symbol)), text)
            raise InvalidProblem(
                f"the tokenizer {self.name} has no token for {quote(unknown)}; choose another --task.tokens"
            )
        return list(map(_escaped, tokens))


def _escaped(token: str) -> str:
    """A user's word `<mask>` must not become the mask token."""
    return f"\\{token}" if re.fullmatch(_LOOKS_SPECIAL, token) else token


def _unescaped(token: str) -> str:
    return token.removeprefix("\\") if re.fullmatch(_LOOKS_SPECIAL, token) else token
