"""Whole numbers in settings and options: how they may be written, and how large they may be."""

import re
from decimal import Decimal
from typing import Any, get_args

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
    def _read_counts(cls, value: Any, info: ValidationInfo) -> Any:
        types = _leaves(cls.model_fields[info.field_name or ""].annotation)
        return parse_count(value) if int in types and not {str, float} & types else value

    @field_validator("*")
    @classmethod
    def _limit_counts(cls, value: Any, info: ValidationInfo) -> Any:
        if type(value) is int and value > MAX_COUNT and "seed" not in (info.field_name or ""):
            raise ValueError(f"it should be at most {MAX_COUNT:.0e}")
        return value


def _leaves(annotation: Any) -> set[type]:
    own = {annotation} if isinstance(annotation, type) else set()
    return own.union(*map(_leaves, get_args(annotation)))
