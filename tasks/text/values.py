"""The final value of a reply: what a pattern picks out of it, or the mathematics that it ends with."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


def last_match(pattern: str, reply: str) -> str | None:
    """The group of the pattern's last match. It never cuts a number, nor stops inside a pair of braces."""
    for text in (reply, re.sub(r"\\?\$(?=[-\d])", "", reply)):  # a pattern for numbers does not expect `$18`
        spans = (match.span(match.re.groups) for match in re.finditer(pattern, text))
        for start, end in reversed([span for span in spans if span[0] < span[1]]):
            for number in _NUMBER.finditer(text):
                start = number.start() if number.start() < start < number.end() else start
                end = number.end() if number.start() < end < number.end() else end
            if text[:start].endswith("{"):
                depths = enumerate(accumulate((symbol == "{") - (symbol == "}") for symbol in text[start:]), start)
                end = next((place for place, depth in depths if depth < 0), end)
            return text[start:end]
    return None


def plain_number(text: str) -> str:
    """`$1,250.00` is `1250`. Any other text stays as it is."""
    found = re.fullmatch(rf"\s*(-?)\\?\$?({_NUMBER.pattern})[.,]?\s*", text)
    return re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", found[1] + found[2].replace(",", "")) if found else text


def without_spacing(text: str) -> str:
    """For a tokenizer that puts spaces round every mark, and writes `#### 1,000` as `# # # # 1, 000`."""
    return re.sub(r"\s*([^\w\s])\s*", r"\1", text)


def ignoring_spacing(pattern: str) -> str:
    """The pattern for such text, whose case may be lost too."""
    return "(?i)" + re.sub(r"(?: |\\[sn])[*+?]?(?![^\[]*\])", r"\\s*", pattern)


@dataclass(frozen=True)
class Mathematics:
    """A value that the library math-verify has read. Two are equal if it finds them so, with the reference first."""

    forms: Any

    def __eq__(self, other: Any) -> bool:
        from math_verify import verify

        return isinstance(other, Mathematics) and verify(self.forms, other.forms)

    def __hash__(self) -> int:
        return 0  # equal values may be written in any way

    def __str__(self) -> str:
        return str(self.forms[-1])


@lru_cache(maxsize=4096)
def mathematics_in(text: str, *, is_bare: bool) -> Mathematics | None:
    """`is_bare` text is one formula, without any words or dollar signs round it."""
    from math_verify import parse  # it takes a second to import

    forms = parse(f"${text}$" if is_bare else text)
    return Mathematics(forms) if forms else None
