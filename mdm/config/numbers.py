"""How settings and options may be written as text, and how large their whole numbers may be."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

MAX_COUNT = 10**15  # for any count without a smaller limit of its own; float64 holds it exactly


def parse_count(value: Any) -> Any:
    """`1e6` as 1000000. Anything else stays as it is."""
    if isinstance(value, list):
        return list(map(parse_count, value))
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d{1,3}", value):
        return int(number) if (number := Decimal(value)) == int(number) else value
    return value


class WithLimits(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _read_text(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[info.field_name or ""].annotation
        is_plain_text = _kinds(annotation) - {NoneType} == {str}  # a template may be `{a}`, and a pattern `[0-9]`
        if isinstance(value, str) and value.startswith(("[", "{")) and not is_plain_text:
            with suppress(yaml.YAMLError):  # the type's own message follows
                value = yaml.safe_load(value)
        elif isinstance(value, str | int | float) and is_list(annotation):
            value = [value]
        types = _leaves(annotation)
        return parse_count(value) if int in types and not {str, float} & types else value

    @field_validator("*")
    @classmethod
    def _limit_counts(cls, value: Any, info: ValidationInfo) -> Any:
        if type(value) is int and value > MAX_COUNT and "seed" not in (info.field_name or ""):
            raise ValueError(f"it should be at most {MAX_COUNT:.0e}")
        return value


def is_list(annotation: Any) -> bool:
    """Whether it takes nothing but a list, or null."""
    return _kinds(annotation) - {NoneType} <= {list, tuple, set, frozenset, Sequence}


def _kinds(annotation: Any) -> set[Any]:
    """The outermost type of each alternative: {list, NoneType} for `list[int] | None`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kinds(arguments[0])
    return set().union(*map(_kinds, arguments)) if origin in (Union, UnionType) else {origin or annotation}


def _leaves(annotation: Any) -> set[type]:
    own = {annotation} if isinstance(annotation, type) else set()
    return own.union(*map(_leaves, get_args(annotation)))
