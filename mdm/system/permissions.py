"""What the user permits during one command or call. Only a flag or an argument says so, and never a config."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_granted = ContextVar("granted", default=(False, False))


def trusts_remote_code() -> bool:
    """True during a command that was given --trust-remote-code, or a call with `trust_remote_code=True`."""
    return _granted.get()[0]


def allows_changes() -> bool:
    """True during a command that was given --allow-changes, or a call with `allow_changes=True`."""
    return _granted.get()[1]


@contextmanager
def permitting(remote_code: bool, changes: bool) -> Iterator[None]:
    token = _granted.set((remote_code or trusts_remote_code(), changes or allows_changes()))
    try:
        yield
    finally:
        _granted.reset(token)
