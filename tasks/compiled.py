"""Compiling a task's inner loops with numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any]) -> Any:
    """The compiled code is kept on disk, if there is a place that can be written to."""
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # a read-only install, with a read-only home
        return njit(nogil=True)(function)
