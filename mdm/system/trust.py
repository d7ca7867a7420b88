"""Whether a Hugging Face model's own code may run. Only a flag or a call's argument says so, never a config."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_trusted = ContextVar("trusted", default=False)


def trusts_remote_code() -> bool:
    """True during a command that was given --trust-remote-code, or a call with `trust_remote_code=True`."""
    return _trusted.get()


@contextmanager
def trusting(remote_code: bool) -> Iterator[None]:
    token = _trusted.set(remote_code or _trusted.get())
    try:
        yield
    finally:
        _trusted.reset(token)
