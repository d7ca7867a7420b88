"""A solution written as one expression, such as `(14 - 6) * 3`, as many public files have it."""

import ast
import operator
import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

_OPERATIONS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def is_expression_for(text: str, numbers: list[int], target: int) -> bool:
    """Whether it uses each number once, and comes to the target."""
    text = re.sub(rf"=\s*{target}\s*$", "", text)
    if re.fullmatch(r"[-+*/() 0-9]{,200}", text) and sorted(map(int, re.findall("[0-9]+", text))) == sorted(numbers):
        with suppress(SyntaxError, ZeroDivisionError, KeyError, AttributeError):
            return _value(ast.parse(text, mode="eval").body) == target
    return False


def _value(node: Any) -> Fraction:
    if isinstance(node, ast.Constant):
        return Fraction(str(node.value))
    return _OPERATIONS[type(node.op)](_value(node.left), _value(node.right))
