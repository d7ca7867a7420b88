"""The final value of a reply: what a pattern picks out of it, or the mathematics that it ends with."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_PROSE = re.compile(r"(?<!\\)\$|#|\*\*\d+\*\*|\\boxed|\\[(\[]|(?<![\\\w{])[^\W\d]{2,}[\s.:,](?![-+=] )")


def last_match(pattern: str, reply: str) -> str | None:
    """The group of the pattern's last match. It never cuts a number, nor stops inside a pair of braces."""
    without_dollars = re.sub(r"\\?\$(?=[-\d])", "", reply)  # a pattern for numbers does not expect `$18`
    text = max(reply, without_dollars, key=lambda each: len(re.findall(pattern, each)))
    spans = (match.span(match.re.groups) for match in re.finditer(pattern, text))
    for start, end in reversed([span for span in spans if span[0] < span[1]]):
        for number in re.finditer(rf"{_NUMBER.pattern}(?:[/:]{_NUMBER.pattern})*", text):  # `3/4` and `3:30` too
            start = number.start() if number.start() < start < number.end() else start
            end = number.end() if number.start() < end < number.end() else end
        if text[:start].endswith("{"):
            depths = enumerate(accumulate((symbol == "{") - (symbol == "}") for symbol in text[start:]), start)
            end = next((place for place, depth in depths if depth < 0), end)
        return text[start:end]
    return None


def plain_value(text: str) -> str:
    """`$1,250.00` is `1250`, and `(B).` is `B`. Other text loses only a closing full stop and the spaces round it."""
    text = re.sub(r"^[(\[]([\w.-]+)[)\]]$", r"\1", text.strip().removesuffix("."))
    found = re.fullmatch(rf"(-?)\\?\$?({_NUMBER.pattern}),?", text)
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
def mathematics_in(text: str) -> Mathematics | None:
    """Text without any words or marks round a formula is itself one."""
    from math_verify import parse  # it takes a second to import

    forms = parse(text if _PROSE.search(text) else f"${text}$")
    return Mathematics(forms) if forms else None
