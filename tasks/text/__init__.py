"""Any prompts and answers, from the user's own file."""

from .task import Text

__all__ = ["Text"]
