"""What several tasks check in a user's text."""

import re

from mdm import InvalidProblem, quote


def refuse_scientific_notation(text: str) -> None:
    """A spreadsheet turns a long run of digits into `1.2E+31`, and the digits cannot be recovered."""
    if re.fullmatch(r"\s*[\d.,]+[eE][+-]?\d+\s*", text):
        raise InvalidProblem(f"{quote(text)} is in scientific notation, so digits may be lost; save the column as text")
