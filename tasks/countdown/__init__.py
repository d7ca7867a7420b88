"""Countdown: reach a target from given numbers with + − × ÷."""

from .task import Countdown

__all__ = ["Countdown"]
